#include "gradus/core/elementwise/driver.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/elementwise/rows.h"
#include "gradus/core/elementwise/rule_inputs.h"
#include "gradus/core/evaluation.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

class RuleDriver final : public Method {
 public:
  RuleDriver(const Rule& rule, Spec spec, Box box)
      : spec_(std::move(spec)),
        box_(std::move(box)),
        form_(rule.form(spec_.hyperparameters)),
        slot_start_(rule.slot_start),
        decoupled_(rule.decay.decoupled),
        adapts_rate_(rule.adapts_rate) {}

  State Start(Vector point) const override {
    RuleState rule;
    for (const std::string_view slot : form_.slots) rule.slots.Set(slot, FreshSlot(slot, point));
    return {.requests = {{.point = point, .want = Wanted()}}, .method = std::move(rule)};
  }

  absl::StatusOr<Obstacle> Tell(const State& state, std::span<const Evaluation> answers,
                                Change& change) const override {
    const Evaluation& evaluation = answers.front();
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, state.request().want));
    if (!evaluation.rows) return Step(state, box_, evaluation, change.state);

    // The named rows are stepped as a small problem of their own.
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    const Evaluation summed = SumRepeatedRows(evaluation, spec_.row_size);
    const Rows& rows = change.rows.emplace(summed.rows.value_or(Rows()));
    State part = state;
    GatherRows(rows, spec_.row_size, part);
    const auto gather = [&](const Vector& side) {
      return side.empty() ? side : Gather(side, rows, spec_.row_size);
    };
    return Step(part, {gather(box_.lower), gather(box_.upper)}, summed, change.state);
  }

  Vector Solution(const State& state) const override {
    const Vector* iterate = std::get<RuleState>(state.method).slots.Find(kIterate);
    const bool at_query = iterate == nullptr || state.progress.state == RunState::kConverged;
    return at_query ? state.request().point : *iterate;
  }

  void OnStopOrReopen(const State& before, bool /*stalled*/, Change& change) const override {
    State& next = change.state;
    const bool converged = next.progress.state == RunState::kConverged;
    if (converged && before.progress.running()) {
      // The step that meets a tolerance makes no move, so the solution is the point that met it.
      next.progress.iterations = before.progress.iterations;
      next.progress.learning_rate = before.progress.learning_rate;
      next.requests = before.requests;
      next.method = before.method;
      change.rows.reset();
    } else if (!converged && before.progress.state == RunState::kConverged) {
      ForgetValueTrend(next);
    }
  }

  bool OnSpecChanged(const Spec& before, State& state) const override {
    const auto changed = [&](std::string_view name) {
      return spec_.hyperparameters[name] != before.hyperparameters[name];
    };
    auto& rule = std::get<RuleState>(state.method);
    Request& request = state.request();
    if (changed("learning_rate")) rule.adapted_rate.reset();
    // The slots can change: RMSProp has a velocity only while it has momentum.
    const Named<Vector> old_slots = std::exchange(rule.slots, {});
    for (const std::string_view slot : form_.slots) {
      const Vector* kept = old_slots.Find(slot);
      rule.slots.Set(slot, kept != nullptr ? *kept : FreshSlot(slot, request.point));
    }
    if (state.progress.running()) return true;

    request.want = Wanted();
    // A look-ahead point that was never issued may lie outside the new bounds.
    const bool new_bounds = spec_.bounds != before.bounds;
    if (new_bounds) request.point = box_.Clamp(request.point);
    // At the step limit, the latest evaluation is not of the solution. Under other bounds, groups
    // or decay, its max|g| would be different. In neither case can it show convergence.
    return state.progress.state == RunState::kConverged && !new_bounds &&
           spec_.groups == before.groups && !changed("weight_decay");
  }

  bool IsValidState(const State& state) const override {
    const auto* rule = std::get_if<RuleState>(&state.method);
    const auto is_filled = [](const Named<Vector>::Entry& slot, std::string_view name) {
      return slot.name == name && !slot.value.empty();
    };
    return rule != nullptr && state.requests.size() == 1 &&
           state.request().want <= Want::kValueAndGradient &&
           std::ranges::equal(rule->slots, form_.slots, is_filled);
  }

 private:
  Want Wanted() const {
    return spec_.stop.value_tolerance ? Want::kValueAndGradient : Want::kGradient;
  }

  Vector FreshSlot(std::string_view name, const Vector& point) const {
    return name == kIterate ? point : Vector::Filled(point.type(), point.size(), slot_start_);
  }

  // The vectors of `state` and `box` are as long as the gradient.
  absl::StatusOr<Obstacle> Step(const State& state, const Box& box, const Evaluation& evaluation,
                                State& next) const {
    const Vector& gradient = evaluation.gradient;
    const uint64_t move = state.progress.iterations + 1;
    auto& rule = std::get<RuleState>(next.method);
    const Segments segments = SegmentsOf(spec_, gradient.size(), evaluation.rows);
    const double clip_scale = ClipScale(spec_.clipping, gradient, segments);
    double rate = 0;
    if (adapts_rate_) {
      rate = AdaptedRate(
          spec_, state, box,
          ScaledGradient(spec_.clipping, clip_scale, segments, gradient, state.request().point));
      rule.adapted_rate = rate;
    } else {
      GRADUS_ASSIGN_OR_RETURN(rate, ScheduledRate(spec_, move, evaluation));
    }

    RuleStep step(spec_.hyperparameters, rule.products, move);
    const Kernel kernel = form_.bind(step);
    Pass whole = PlanPass(state, box, gradient, next);
    whole.clip_scale = clip_scale;
    PassResult result;
    for (size_t i = 0; i < segments.size(); ++i) {
      const Segment& segment = segments[i];
      // Copying the plan costs a twentieth of a small step, so a single segment uses it as it is.
      std::optional<Pass> part;
      Pass& pass =
          segments.size() == 1 ? whole : part.emplace(Part(whole, segment.begin, segment.size));
      pass.rate = evaluation.group_learning_rates.empty() ? rate * segment.rate_scale
                                                          : evaluation.group_learning_rates[i];
      (decoupled_ ? pass.decoupled_decay : pass.coupled_decay) = segment.weight_decay;
      if (segment.frozen) {
        CopyUnchanged(pass);
        if (gradient.Slice(segment.begin, segment.size).FirstNonFinite()) result.finite = false;
      } else {
        result = Merge(result, RunPass(kernel, pass));
      }
    }
    if (!result.finite && !evaluation.rows)
      GRADUS_RETURN_IF_ERROR(CheckFinite(gradient, "gradient"));

    RecordAccepted(evaluation.value, result.gradient_norm, next);
    next.progress.iterations = move;
    next.progress.learning_rate = rate;
    next.request().want = Wanted();
    if (result.finite && std::isfinite(rate)) return Obstacle{};
    return Obstacle{.refusal = Overflow(next, gradient, rate)};
  }

  // Gives `next` new vectors, and plans a pass that fills them from those of `state`.
  Pass PlanPass(const State& state, const Box& box, const Vector& gradient, State& next) const {
    Pass pass{.type = spec_.data_type,
              .size = gradient.size(),
              .clip_value = spec_.clipping.max_value.value_or(kInfinity),
              .gradient = gradient.bytes().data(),
              .lower = box.lower.bytes().data(),
              .upper = box.upper.bytes().data()};
    const auto add_array = [&pass](const Vector& from, Vector& to) {
      to = Vector::Allocate(pass.type, pass.size);
      pass.in[pass.arrays] = from.bytes().data();
      pass.out[pass.arrays++] = to.mutable_bytes();
    };
    add_array(state.request().point, next.request().point);
    const auto* from = std::get<RuleState>(state.method).slots.begin();
    for (auto& slot : std::get<RuleState>(next.method).slots)
      add_array((from++)->value, slot.value);
    return pass;
  }

  absl::Status Overflow(const State& next, const Vector& gradient, double rate) const {
    size_t index = next.request().point.FirstNonFinite().value_or(gradient.size() - 1);
    for (const auto& slot : std::get<RuleState>(next.method).slots)
      index = std::min(index, slot.value.FirstNonFinite().value_or(index));
    return Error(kOverflow,
                 "the step would overflow {} (gradient {:g} at index {}, learning rate {:g}), so "
                 "it was not applied; if the run is diverging, lower {}",
                 NameOf(spec_.data_type), gradient[index], index, rate,
                 adapts_rate_ ? "hyper_learning_rate or learning_rate" : "learning_rate");
  }

  const Spec spec_;
  const Box box_;
  const Form form_;
  const double slot_start_;
  const bool decoupled_;
  const bool adapts_rate_;
};

}  // namespace

MethodInfo ElementWise(const Rule& rule) {
  std::vector<Hyperparameter> table = rule.hyperparameters;
  table.push_back({"weight_decay", rule.decay.default_value, kAtLeastZero});
  return {.name = rule.name,
          .summary = rule.summary,
          .hyperparameters = table,
          .capabilities = {.element_wise = true,
                           .takes_bounds = true,
                           .takes_schedule = !rule.adapts_rate,
                           .takes_rows = !rule.adapts_rate,
                           .adapts_rate = rule.adapts_rate},
          .theory = rule.theory,
          .make = [rule](const Spec& spec,
                         const Box& box) { return std::make_unique<RuleDriver>(rule, spec, box); },
          .peak_vectors =
              [form = rule.form](const Spec& spec) {
                return 2 * (1 + form(spec.hyperparameters).slots.size()) + 1;
              },
          .complete = rule.complete};
}

}  // namespace gradus::core
