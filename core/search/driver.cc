// Line searches as saved state. Each evaluation either ends a search, and the next begins from the
// new iterate, or names the search's next trial.

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/search/algebra.h"
#include "gradus/core/search/direction.h"
#include "gradus/core/search/ending.h"
#include "gradus/core/search/line_search.h"
#include "gradus/core/search/ray.h"
#include "gradus/core/search/slots.h"
#include "gradus/core/search/tolerance.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

using namespace search_slots;  // NOLINT(google-build-using-namespace)

// The share of a value that may be rounding error. The second is Hager and Zhang's figure. It is
// for objectives computed in float32, and for any other once a search has failed.
constexpr double kFineNoise = 1e-13;
constexpr double kCoarseNoise = 1e-6;

class SearchDriver final : public Method {
 public:
  SearchDriver(Spec spec, Box box, std::unique_ptr<Direction> direction)
      : spec_(std::move(spec)), box_(std::move(box)), direction_(std::move(direction)) {}

  State Start(Vector point) const override {
    State state{.want = Want::kValueAndGradient};
    for (const std::string_view name : kVectors) state.vectors.Set(name, point);
    state.scalars.Set(kNoise, point.type() == DataType::kFloat32 ? kCoarseNoise : kFineNoise);
    return state;
  }

  absl::StatusOr<Change> Tell(const State& state, const Evaluation& evaluation) const override {
    Draft draft(state);
    ++draft.change.progress.steps;
    GRADUS_RETURN_IF_ERROR(state.scalars[kSearching] != 0 ? TellTrial(evaluation, draft)
                                                          : TellStart(evaluation, draft));
    JudgeSearch(spec_.stop, draft);
    return std::move(draft.change);
  }

  Vector Solution(const State& state) const override {
    const RunState ending = state.progress.state;
    return state
        .vectors[ending == RunState::kRunning || ending == RunState::kConverged ? kIterate : kBest];
  }

  Change Adopt(const State& state, const Spec& before) const override {
    Draft draft(state);
    const bool new_bounds = spec_.bounds != before.bounds;
    const bool new_limits = new_bounds || max_move() != before.hyperparameters["max_move"];
    if (state.progress.running()) {
      if (new_limits && state.scalars[kSearching] != 0) draft.Set(kOutdated, 1);
      if (new_bounds) ForgetBest(draft);
      return std::move(draft.change);
    }
    if (new_limits) StartAgainAt(box_.Clamp(Solution(state)), draft);
    Reopen(spec_.stop, /*norm_holds=*/!new_bounds, draft);
    return std::move(draft.change);
  }

  bool Fits(const State& state) const override {
    return state.want == Want::kValueAndGradient && direction_->Fits(state) &&
           std::ranges::all_of(kVectors, [&](auto name) { return state.vectors.Find(name); });
  }

 private:
  double max_move() const { return spec_.hyperparameters["max_move"]; }

  double Norm(const Move::End& at) const {
    return MaxAbs(ProjectGradient(box_, at.point, at.gradient));
  }

  static Move::End Iterate(const Draft& draft) {
    return {draft.vector(kIterate), draft.vector(kGradient), draft.scalar(kValue)};
  }

  absl::Status TellStart(const Evaluation& evaluation, Draft& draft) const {
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, Want::kValueAndGradient));
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    if (!std::isfinite(Dot(evaluation.gradient, evaluation.gradient))) {
      return Error(kOverflow,
                   "the gradient reaches {:g}, and its square overflows; scale the objective down",
                   MaxAbs(evaluation.gradient));
    }
    const Move::End start{draft.vector(kPoint), evaluation.gradient, evaluation.value.value_or(0)};
    NoteFirstNorm(draft.change, Norm(start));
    Settle(start, Norm(start), draft);
    ForgetBest(draft);
    if (!BeginAfresh(draft)) Stall(StallCause::kNoDirection, draft);
    return absl::OkStatus();
  }

  absl::Status TellTrial(const Evaluation& evaluation, Draft& draft) const {
    if (!evaluation.failed)
      GRADUS_RETURN_IF_ERROR(CheckValuePresent(evaluation, Want::kValueAndGradient));
    const Move::End trial{draft.vector(kPoint), evaluation.gradient,
                          evaluation.value.value_or(NAN)};
    const bool defined =
        !evaluation.failed && std::isfinite(trial.value) && !trial.gradient.FirstNonFinite();
    const double norm = defined ? Norm(trial) : kInfinity;
    if (defined) NoteSeen(trial, norm, draft);

    LineSearch search(draft.change.scalars);
    const double step = search.step();
    const LineSearch::Verdict verdict =
        defined ? search.Observe(trial.value - draft.scalar(kValue),
                                 Dot(trial.gradient, draft.vector(kHeading)),
                                 norm <= GradientTolerance(spec_.stop, draft.change))
                : search.Observe(NAN, NAN);
    if (verdict == LineSearch::Verdict::kLower) {
      draft.Set(kLowPoint, trial.point);
      draft.Set(kLowGradient, trial.gradient);
      draft.Set(kLowValue, trial.value);
    }
    const bool outdated = draft.scalar(kOutdated) != 0;
    if (verdict == LineSearch::Verdict::kAccept ||
        (outdated && verdict == LineSearch::Verdict::kLower)) {
      Accept(trial, step, draft);
    } else if (outdated) {
      if (!Begin({draft.vector(kHeading), search.step()}, draft) && !BeginAfresh(draft))
        Stall(StallCause::kNoDirection, draft);
    } else if (search.exhausted() || !AskTrial(search, draft)) {
      GiveUpSearch(search, draft);
    }
    return absl::OkStatus();
  }

  void Accept(const Move::End& end, double step, Draft& draft) const {
    const Move move{
        .from = Iterate(draft), .to = end, .direction = draft.vector(kHeading), .step = step};
    ++draft.change.progress.iterations;
    draft.change.progress.learning_rate = step;
    draft.Set(kFailures, 0);
    // A small change in value is no sign of convergence if the move was cut short.
    if (step >= LineSearch(draft.change.scalars).max_step()) ForgetValue(draft.change);
    Settle(end, Norm(end), draft);
    if (IsIdle(draft)) {
      Stall(StallCause::kRounding, draft);
    } else if (!Begin(direction_->Next(move, box_, draft), draft) && !BeginAfresh(draft)) {
      Stall(StallCause::kNoDirection, draft);
    }
  }

  // The search found no step that meets the Wolfe conditions.
  void GiveUpSearch(const LineSearch& search, Draft& draft) const {
    const Sample& high = search.high();
    const bool lower = search.low().step > 0 && draft.scalar(kLowValue) < draft.scalar(kValue);
    const bool contradicted = search.bracketed() && high.slope * search.low().slope > 0;
    const bool gained =
        lower && (!contradicted || draft.scalar(kValue) - draft.scalar(kLowValue) > Noise(draft));
    if (lower && !search.bracketed() && search.exhausted()) {
      Stall(StallCause::kUnbounded, draft);
    } else if (gained || search.nearly_done()) {
      Accept({draft.vector(kLowPoint), draft.vector(kLowGradient), draft.scalar(kLowValue)},
             search.low().step, draft);
    } else {
      // Once, try again with no memory and with more allowance for noise.
      const bool retry = draft.scalar(kFailures) == 0 && draft.change.progress.iterations > 0;
      draft.Set(kFailures, 1);
      if (retry) draft.Set(kNoise, kCoarseNoise);
      if (retry && BeginAfresh(draft)) return;
      Stall(std::isnan(high.change) ? StallCause::kUndefined : StallCause::kNoDescent, draft);
    }
  }

  static double Noise(const Draft& draft) {
    return draft.scalar(kNoise) * std::abs(draft.scalar(kValue));
  }

  // Starts a search against the gradient, with a first move of length 1.
  bool BeginAfresh(Draft& draft) const {
    direction_->Forget(draft);
    const Move::End at = Iterate(draft);
    const Vector free = ProjectGradient(box_, at.point, at.gradient);
    return Begin({Scaled(-1, at.gradient), 1 / std::sqrt(Dot(free, free))}, draft);
  }

  // Starts a search from the iterate, unless the proposal does not lead downhill.
  bool Begin(Proposal proposal, Draft& draft) const {
    const Move::End at = Iterate(draft);
    if (!(proposal.step > 0 && proposal.step < kInfinity)) return false;
    if (box_.bounded())
      proposal = {ClampMove(box_, at.point, Scaled(proposal.step, proposal.direction)), 1};
    const Vector heading = proposal.direction.As(spec_.data_type);
    const double slope = Dot(at.gradient, heading);
    if (!(slope < 0 && slope > -kInfinity)) return false;

    draft.Set(kHeading, heading);
    draft.Set(kLowPoint, at.point);
    draft.Set(kSearching, 1);
    draft.Set(kOutdated, 0);
    LineSearch search({.slope = slope,
                       .flatness = direction_->flatness(),
                       .max_step = Ray{at.point, heading, box_, max_move()}.MaxStep(),
                       .noise = Noise(draft)},
                      proposal.step);
    return AskTrial(search, draft);
  }

  // Makes the search's next step the query, unless it rounds to a point that has been seen.
  bool AskTrial(LineSearch& search, Draft& draft) const {
    const Vector origin = draft.vector(kIterate);
    const Vector heading = draft.vector(kHeading);
    const Ray ray{origin, heading, box_, max_move()};
    if (!std::isfinite(search.step())) return false;
    Vector point = ray.At(search.step());
    while (point == draft.vector(kLowPoint) ||
           (search.bracketed() && point == draft.vector(kPoint))) {
      if (!search.Lengthen()) return false;
      point = ray.At(search.step());
    }
    draft.Set(kPoint, point);
    search.Save(draft.change.scalars);
    return true;
  }

  const Spec spec_;
  const Box box_;
  const std::unique_ptr<Direction> direction_;
};

}  // namespace

std::unique_ptr<Method> MakeSearch(const Spec& spec, Box box,
                                   std::unique_ptr<Direction> direction) {
  return std::make_unique<SearchDriver>(spec, std::move(box), std::move(direction));
}

}  // namespace gradus::core
