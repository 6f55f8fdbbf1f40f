// Line searches as saved state. Each evaluation either ends a search, so that the next begins from
// the new iterate, or leads to the search's next trial.

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/line_search.h"
#include "gradus/core/search/methods.h"
#include "gradus/core/search/ray.h"
#include "gradus/core/search/stopping.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// The share of a value that may be rounding error. The second is Hager and Zhang's figure. It is
// for objectives computed in float32, and for any other once a search has failed.
constexpr double kFineNoise = 1e-13;
constexpr double kCoarseNoise = 1e-6;

// This is empty while the run can go on.
using Stall = std::optional<StallCause>;

class SearchDriver final : public Method {
 public:
  SearchDriver(Spec spec, Box box, std::unique_ptr<Direction> direction)
      : spec_(std::move(spec)), box_(std::move(box)), direction_(std::move(direction)) {}

  State Start(Vector point) const override {
    const double noise = point.type() == DataType::kFloat32 ? kCoarseNoise : kFineNoise;
    return {.requests = {{.point = point, .want = Want::kValueAndGradient}},
            .method = SearchState{.iterate = {point}, .best = {point}, .relative_noise = noise}};
  }

  absl::StatusOr<Obstacle> Tell(const State& /*state*/, std::span<const Evaluation> answers,
                                Change& change) const override {
    State& next = change.state;
    const SearchState& search = SearchOf(next);
    GRADUS_ASSIGN_OR_RETURN(const Stall stall,
                            search.line_search
                                ? TellTrial(answers.front(), LineSearch(*search.line_search), next)
                                : TellStart(answers.front(), next));
    return Obstacle{.stall_reason = stall ? ExplainStall(*stall, search) : ""};
  }

  // A run that ends without converging gives the lowest point that it saw.
  Vector Solution(const State& state) const override {
    const auto& search = std::get<SearchState>(state.method);
    const bool at_iterate =
        state.progress.running() || state.progress.state == RunState::kConverged;
    return at_iterate ? search.iterate.point : search.best.point;
  }

  StopRules RulesInForce(const State& state, StopRules rules) const override {
    return WithDefaultTolerance(rules, std::get<SearchState>(state.method).first_norm);
  }

  void OnStopOrReopen(const State& /*before*/, bool stalled, Change& change) const override {
    State& next = change.state;
    if (next.progress.state == RunState::kStalled || next.progress.state == RunState::kStepLimit)
      ReportPoint(SearchOf(next).best, next);
    // After a stall there is no trial to go on with, should the run be reopened.
    if (stalled) RestartAt(Solution(next), next);
  }

  bool OnSpecChanged(const Spec& before, State& state) const override {
    SearchState& search = SearchOf(state);
    const bool new_bounds = spec_.bounds != before.bounds;
    const bool new_limits = new_bounds || max_move() != before.hyperparameters["max_move"];
    direction_->OnSpecChanged(search.memory);
    if (state.progress.running()) {
      if (new_limits && search.line_search) search.outdated = true;
      if (new_bounds) ResetBest(state);
    } else {
      if (new_limits) RestartAt(box_.Clamp(Solution(state)), state);
      ReportPoint(search.iterate, state);
    }
    return !new_bounds;  // The projected gradient depends on the bounds.
  }

  bool IsValidState(const State& state) const override {
    const auto* search = std::get_if<SearchState>(&state.method);
    if (search == nullptr || state.requests.size() != 1 ||
        state.request().want != Want::kValueAndGradient) {
      return false;
    }
    const auto filled = [](const auto&... vectors) { return (!vectors.empty() && ...); };
    const EvaluatedPoint& lowest = search->lowest_trial;
    return filled(search->iterate.point, search->best.point) &&
           (!search->line_search ||
            filled(search->iterate.gradient, search->direction, lowest.point, lowest.gradient)) &&
           std::ranges::all_of(search->memory.pairs,
                               [&](const CurvaturePair& pair) { return filled(pair.s, pair.y); });
  }

 private:
  double max_move() const { return spec_.hyperparameters["max_move"]; }

  static double Noise(const SearchState& search) {
    return search.relative_noise * std::abs(search.iterate.value);
  }

  EvaluatedPoint WithNorm(EvaluatedPoint at) const {
    at.gradient_norm = MaxAbs(ProjectGradient(box_, at.point, at.gradient));
    return at;
  }

  absl::StatusOr<Stall> TellStart(const Evaluation& evaluation, State& state) const {
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, Want::kValueAndGradient));
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    if (!std::isfinite(Dot(evaluation.gradient, evaluation.gradient))) {
      return Error(kOverflow,
                   "the gradient reaches {:g}, and its square overflows; scale the objective down",
                   MaxAbs(evaluation.gradient));
    }
    SearchState& search = SearchOf(state);
    const EvaluatedPoint start =
        WithNorm({state.request().point, evaluation.gradient, evaluation.value.value_or(0)});
    if (search.first_norm == 0) search.first_norm = start.gradient_norm;
    SetIterate(start, state);
    ResetBest(state);
    return BeginSteepest(state) ? Stall() : StallCause::kNoDirection;
  }

  absl::StatusOr<Stall> TellTrial(const Evaluation& evaluation, LineSearch line,
                                  State& state) const {
    using Verdict = LineSearch::Verdict;
    if (!evaluation.failed)
      GRADUS_RETURN_IF_ERROR(CheckValuePresent(evaluation, Want::kValueAndGradient));
    SearchState& search = SearchOf(state);
    EvaluatedPoint trial{state.request().point, evaluation.gradient,
                         evaluation.value.value_or(NAN)};
    const double step = line.step();
    Verdict verdict = Verdict::kHigher;
    if (evaluation.failed || !std::isfinite(trial.value) || trial.gradient.FirstNonFinite()) {
      verdict = line.Observe(NAN, NAN);
    } else {
      trial = WithNorm(trial);
      RecordTrial(trial, state);
      verdict =
          line.Observe(trial.value - search.iterate.value, Dot(trial.gradient, search.direction),
                       trial.gradient_norm <= RulesInForce(state, spec_.stop).gradient_tolerance);
    }
    if (verdict == Verdict::kLower) search.lowest_trial = trial;

    if (verdict == Verdict::kAccept || (search.outdated && verdict == Verdict::kLower))
      return Accept(trial, step, line, state);
    if (search.outdated) return BeginOrRestart({search.direction, line.step()}, state);
    if (line.exhausted() || !AskTrial(line, state)) return GiveUp(line, state);
    return Stall();
  }

  Stall Accept(const EvaluatedPoint& end, double step, const LineSearch& line, State& state) const {
    SearchState& search = SearchOf(state);
    const Move move{.from = search.iterate, .to = end, .direction = search.direction, .step = step};
    ++state.progress.iterations;
    state.progress.learning_rate = step;
    search.retrying = false;
    // A small change in value is no sign of convergence if the move was cut short.
    if (step >= line.state().options.max_step) ForgetValueTrend(state);
    SetIterate(move.to, state);
    if (HasStoppedGaining(search, state.progress.iterations)) return StallCause::kRounding;
    return BeginOrRestart(direction_->Next(move, box_, search.memory), state);
  }

  // Ends a line search that has found no step that meets the Wolfe conditions.
  Stall GiveUp(const LineSearch& line, State& state) const {
    SearchState& search = SearchOf(state);
    const LineSearchState& found = line.state();
    const double fall = search.iterate.value - search.lowest_trial.value;
    const bool lower = found.low.step > 0 && fall > 0;
    if (lower && !found.bracketed && line.exhausted()) return StallCause::kUnbounded;
    const bool contradicted = found.bracketed && found.high.slope * found.low.slope > 0;
    if ((lower && (!contradicted || fall > Noise(search))) || line.nearly_done())
      return Accept(WithNorm(search.lowest_trial), found.low.step, line, state);

    // The search is tried once more, with no memory and with more allowance for noise.
    if (!std::exchange(search.retrying, true) && state.progress.iterations > 0) {
      search.relative_noise = kCoarseNoise;
      if (BeginSteepest(state)) return std::nullopt;
    }
    return std::isnan(found.high.change) ? StallCause::kUndefined : StallCause::kNoDescent;
  }

  Stall BeginOrRestart(Proposal proposal, State& state) const {
    if (Begin(std::move(proposal), state) || BeginSteepest(state)) return std::nullopt;
    return StallCause::kNoDirection;
  }

  // Begins a line search against the gradient, with a first move of length 1.
  bool BeginSteepest(State& state) const {
    SearchState& search = SearchOf(state);
    direction_->Forget(search.memory);
    const Vector free = ProjectGradient(box_, search.iterate.point, search.iterate.gradient);
    return Begin({Scaled(-1, search.iterate.gradient), 1 / std::sqrt(Dot(free, free))}, state);
  }

  // Begins a line search from the iterate, unless the proposal does not lead downhill.
  bool Begin(Proposal proposal, State& state) const {
    SearchState& search = SearchOf(state);
    const EvaluatedPoint& at = search.iterate;
    if (!(proposal.step > 0 && proposal.step < kInfinity)) return false;
    if (box_.bounded())
      proposal = {ClampMove(box_, at.point, Scaled(proposal.step, proposal.direction)), 1};
    const Vector direction = proposal.direction.As(spec_.data_type);
    const double slope = Dot(at.gradient, direction);
    if (!(slope < 0 && slope > -kInfinity)) return false;
    search.direction = direction;
    search.lowest_trial = at;
    search.outdated = false;
    LineSearch line({.initial_slope = slope,
                     .wolfe_c2 = direction_->wolfe_c2(),
                     .max_step = Ray{at.point, direction, box_, max_move()}.MaxStep(),
                     .noise = Noise(search)},
                    proposal.step);
    return AskTrial(line, state);
  }

  // Makes the line search's next step the query, unless it rounds to a point that has been seen.
  bool AskTrial(LineSearch& line, State& state) const {
    SearchState& search = SearchOf(state);
    const Ray ray{search.iterate.point, search.direction, box_, max_move()};
    if (!std::isfinite(line.step())) return false;
    Vector point = ray.At(line.step());
    while (point == search.lowest_trial.point ||
           (line.state().bracketed && point == state.request().point)) {
      if (!line.Lengthen()) return false;
      point = ray.At(line.step());
    }
    state.request().point = point;
    search.line_search = line.state();
    return true;
  }

  const Spec spec_;
  const Box box_;
  const std::unique_ptr<Direction> direction_;
};

}  // namespace

std::unique_ptr<Method> MakeSearch(const Spec& spec, const Box& box,
                                   std::unique_ptr<Direction> direction) {
  return std::make_unique<SearchDriver>(spec, box, std::move(direction));
}

}  // namespace gradus::core
