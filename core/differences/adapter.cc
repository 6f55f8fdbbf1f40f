// A request of the method is worked out in up to three stages, each of them a query: the outputs at
// its point, the probes of the noise if that is not known, and the columns. Stages share a query
// where the later cannot be wasted.

#include "gradus/core/differences/adapter.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/differences/stencil.h"
#include "gradus/core/evaluation.h"

namespace gradus::core {
namespace {

// Differences become central once a forward gradient may be wrong by the first share. Past the
// second, that gradient itself is made again.
constexpr double kErrorToSwitch = 0.1;
constexpr double kErrorToRedo = 0.5;

DifferenceState& DifferencesOf(State& state) {
  return state.differences ? *state.differences : state.differences.emplace();
}

// The state as the method knows it.
State Unwrapped(State state) {
  state.requests = {DifferencesOf(state).wanted};
  state.answers.clear();
  return state;
}

Vector OutputsOf(const Evaluation& answer, Want want) {
  if (answer.failed) return {};
  const Vector outputs = want == Want::kValue
                             ? Vector::Filled(DataType::kFloat64, 1, answer.value.value_or(NAN))
                             : answer.gradient;
  return outputs.FirstNonFinite() ? Vector() : outputs;
}

class DifferenceAdapter final : public Method {
 public:
  DifferenceAdapter(Spec spec, Box box, std::unique_ptr<Method> method)
      : spec_(std::move(spec)), box_(std::move(box)), method_(std::move(method)) {}

  State Start(Vector point) const override {
    State state = method_->Start(point);
    DifferencesOf(state).start = point;
    Begin(state);
    return state;
  }

  absl::StatusOr<Obstacle> Tell(const State& before, std::span<const Evaluation> answers,
                                Change& change) const override {
    State& state = change.state;
    DifferenceState& differences = DifferencesOf(state);
    Stencil stencil(spec_, box_, differences);
    std::vector<Sample> all;
    all.reserve(answers.size());
    for (size_t i = 0; i < answers.size(); ++i)
      all.push_back({before.requests[i], OutputsOf(answers[i], before.requests[i].want)});
    std::span<const Sample> samples = all;

    if (differences.center.empty()) {
      if (samples[0].outputs.empty()) return TellMethod({.failed = true}, change);
      stencil.SetCenter(samples[0].outputs);
      samples = samples.subspan(1);
    }
    const bool had_columns = !differences.columns.empty();
    if (differences.probe_share > 0) {
      stencil.ReadProbes(samples);
      if (differences.probe_share > 0) return Ask(state);
    }
    if (differences.wanted.want == Want::kResiduals)
      return TellMethod({.gradient = differences.center}, change);
    if (!had_columns) {
      if (IsRejected(state)) return TellMethod({.value = differences.center[0]}, change);
      PlanDerivatives(differences);
      if (differences.probe_share > 0 || !differences.columns.empty()) return Ask(state);
    }
    if (const std::optional<uint32_t> index = stencil.ReadColumns(samples)) {
      return TellMethod({.failed = true}, change,
                        fmt::format("on both sides of the point in {}", NameOf(spec_, *index)));
    }
    return differences.columns.empty() ? TellDerivatives(change) : Ask(state);
  }

  Vector Solution(const State& state) const override { return method_->Solution(Unwrapped(state)); }

  Vector Derive(const State& state, Derived what) const override {
    if (what != Derived::kGradient || std::holds_alternative<FitState>(state.method))
      return method_->Derive(state, what);
    return state.differences ? state.differences->last_gradient : Vector();
  }

  StopRules RulesInForce(const State& state, StopRules rules) const override {
    return method_->RulesInForce(Unwrapped(state), rules);
  }

  std::string DefaultConvergence(const State& state) const override {
    return method_->DefaultConvergence(state);
  }

  void OnStopOrReopen(const State& before, bool stalled, Change& change) const override {
    OnMethod(change.state, [&] { method_->OnStopOrReopen(Unwrapped(before), stalled, change); });
  }

  bool OnSpecChanged(const Spec& before, State& state) const override {
    bool tolerances_apply = false;
    OnMethod(state, [&] { tolerances_apply = method_->OnSpecChanged(before, state); });
    if (before.fit.weights != spec_.fit.weights) DifferencesOf(state).knows_noise = false;
    // The query of a stopped run has not been issued, and may lie outside new bounds.
    if (!state.progress.running() && before.bounds != spec_.bounds) {
      state = Unwrapped(state);
      Begin(state);
    }
    return tolerances_apply;
  }

  void OnObjectiveChanged(State& state) const override {
    state = Unwrapped(state);
    method_->OnObjectiveChanged(state);
    state.differences = {.start = DifferencesOf(state).start};
    Begin(state);
  }

  bool IsValidState(const State& state) const override {
    State inner = Unwrapped(state);
    const DifferenceState& differences = DifferencesOf(inner);
    const Vector& point = state.request().point;
    const size_t n = point.size();
    const auto is_like_point = [&](const Vector& vector) {
      return vector.size() == n && vector.type() == point.type() && !vector.FirstNonFinite();
    };
    const auto has_size = [](const Vector& vector, size_t size) {
      return vector.empty() || (vector.size() == size && vector.type() == DataType::kFloat64);
    };
    if (!is_like_point(differences.wanted.point) || differences.wanted.nudge ||
        !is_like_point(differences.start) || !method_->IsValidState(inner))
      return false;
    const bool fits = std::holds_alternative<FitState>(state.method);
    const size_t outputs = fits ? ResidualCount(spec_, inner) : 1;
    const auto is_sound = [&](const Request& request) {
      return request.want == (fits ? Want::kResiduals : Want::kValue);
    };
    const size_t most_probes = differences.center.empty() + Stencil::kMostProbes;
    return (outputs == 0 ? differences.derivatives.empty()
                         : has_size(differences.center, outputs)) &&
           has_size(differences.derivatives, outputs * n) && has_size(differences.own_lengths, n) &&
           has_size(differences.last_gradient, n) &&
           differences.last_point.size() == differences.last_gradient.size() &&
           std::ranges::all_of(state.requests, is_sound) &&
           (!(differences.probe_share > 0) || state.requests.size() <= most_probes) &&
           std::ranges::all_of(differences.columns,
                               [&](const Column& column) { return column.index < n; });
  }

 private:
  // Lets the method change the state. The query stays as it is unless the method's request does
  // not.
  void OnMethod(State& state, const auto& change) const {
    const Request wanted = DifferencesOf(state).wanted;
    Requests pending = std::exchange(state.requests, {wanted});
    change();
    if (state.request() != wanted) return Begin(state);
    state.requests = std::move(pending);
  }

  // Replaces the method's request by the first query that works towards it.
  void Begin(State& state) const {
    DifferenceState& differences = DifferencesOf(state);
    differences.wanted = state.request();
    differences.center = differences.derivatives = {};
    differences.columns.clear();
    differences.probe_share = 0;
    Stencil stencil(spec_, box_, differences);
    const Want want = differences.wanted.want;
    if (const auto* fit = std::get_if<FitState>(&state.method)) {
      if (want == Want::kJacobian) {
        stencil.SetCenter(fit->iterate.residuals);
        PlanDerivatives(differences);
      } else if (fit->iterate.residuals.empty() && stencil.NeedsProbes()) {
        stencil.PlanProbes();
      }
    } else if (!method_->IsTrial(state)) {
      PlanDerivatives(differences);
    }
    Ask(state);
    if (!state.requests.empty()) return;
    // No parameter may move, but a query must ask for something.
    differences.center = {};
    Ask(state);
  }

  void PlanDerivatives(DifferenceState& differences) const {
    Stencil stencil(spec_, box_, differences);
    stencil.NeedsProbes() ? stencil.PlanProbes() : stencil.PlanColumns();
  }

  // Makes the query from what has been planned.
  Obstacle Ask(State& state) const {
    DifferenceState& differences = DifferencesOf(state);
    const Stencil stencil(spec_, box_, differences);
    const Want want =
        std::holds_alternative<FitState>(state.method) ? Want::kResiduals : Want::kValue;
    state.requests.clear();
    const auto add = [&](const Vector& point, std::optional<Nudge> nudge = std::nullopt) {
      state.requests.push_back({static_cast<uint32_t>(state.requests.size()), point, want, nudge});
    };
    if (differences.center.empty()) add(differences.wanted.point);
    if (differences.probe_share > 0) std::ranges::for_each(stencil.ProbePoints(), add);
    for (const Column& column : differences.columns) {
      for (const Nudge& nudge : stencil.NudgesOf(column)) add(differences.wanted.point, nudge);
    }
    return {};
  }

  bool IsRejected(State& state) const {
    const DifferenceState& differences = DifferencesOf(state);
    return differences.wanted.want != Want::kJacobian &&
           method_->Rejects(Unwrapped(state), differences.center[0]);
  }

  Obstacle TellDerivatives(Change& change) const {
    DifferenceState& differences = DifferencesOf(change.state);
    Stencil stencil(spec_, box_, differences);
    const Vector derivatives = differences.derivatives;
    if (derivatives.As(spec_.data_type).FirstNonFinite())
      return TellMethod({.failed = true}, change, "in that its differences overflow");
    if (differences.wanted.want == Want::kJacobian) {
      stencil.WeighJacobian();
      return TellMethod({.gradient = derivatives}, change);
    }
    const double error = stencil.WeighGradient();
    if (!differences.central && error > kErrorToSwitch) {
      MakeCentral(differences);
      if (error > kErrorToRedo) {
        PlanDerivatives(differences);
        if (differences.probe_share > 0 || !differences.columns.empty()) return Ask(change.state);
      }
    }
    const Vector point = differences.wanted.point;
    const bool is_rule = std::holds_alternative<RuleState>(change.state.method);
    const Obstacle obstacle = TellMethod(
        {.gradient = derivatives.As(spec_.data_type), .value = differences.center[0]}, change);
    if (is_rule || Solution(change.state) == point) {
      DifferencesOf(change.state).last_point = point;
      DifferencesOf(change.state).last_gradient = derivatives;
    }
    return obstacle;
  }

  static void MakeCentral(DifferenceState& differences) {
    differences.central = true;
    if (differences.noise > 0) differences.knows_noise = false;
  }

  // A report that has been paid for must be kept, so what the method refuses stalls the run
  // instead.
  Obstacle TellMethod(const Evaluation& evaluation, Change& change,
                      const std::string& failure = "at the point") const {
    const State inner = Unwrapped(change.state);
    change.state = inner;
    const absl::StatusOr<Obstacle> told = method_->Tell(inner, {&evaluation, 1}, change);
    Obstacle obstacle = told.ok() ? *told : Obstacle{.refusal = told.status()};
    DifferenceState& differences = DifferencesOf(change.state);
    if (!obstacle.refusal.ok()) {
      change.state = inner;
      obstacle = {.stall_reason =
                      evaluation.failed
                          ? fmt::format("the function has failed {}, and there is nowhere to step "
                                        "back to; mend it and rewind, or start elsewhere",
                                        failure)
                          : Message(obstacle.refusal)};
    } else if (!differences.central &&
               (!obstacle.stall_reason.empty() || method_->DoubtsDerivatives(change.state))) {
      differences.central = true;
      differences.knows_noise = false;
      method_->AskAgain(change.state);
      obstacle = {};
    }
    Begin(change.state);
    return obstacle;
  }

  const Spec spec_;
  const Box box_;
  const std::unique_ptr<Method> method_;
};

}  // namespace

std::unique_ptr<Method> WithDifferences(const Spec& spec, const Box& box,
                                        std::unique_ptr<Method> method) {
  return std::make_unique<DifferenceAdapter>(spec, box, std::move(method));
}

// A central difference has two requests for each parameter, and a step has a few copies of them.
size_t DifferenceBytes(size_t dimension) {
  constexpr size_t kCopies = 4;
  constexpr size_t kVectors = 16;
  return dimension *
         (2 * kCopies * (sizeof(Request) + sizeof(Evaluation)) + kVectors * sizeof(double));
}

}  // namespace gradus::core
