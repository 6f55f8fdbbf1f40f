// The drivers of the searches of release 0.1. See state.h.
#include <limits>

#include "gradus/server/upgrade/frozen/directions.h"
#include "gradus/server/upgrade/frozen/line_search.h"

namespace gradus::upgrade::frozen {
namespace {

constexpr std::string_view kIterate = "iterate";
constexpr std::string_view kGradient = "gradient";
constexpr std::string_view kValue = "value";
constexpr std::string_view kNorm = "norm";

constexpr std::string_view kSearching = "searching";
constexpr std::string_view kDirection = "direction";
constexpr std::string_view kOutdated = "outdated";
constexpr std::string_view kLowPoint = "low_point";
constexpr std::string_view kLowGradient = "low_gradient";
constexpr std::string_view kLowValue = "low_value";
constexpr std::string_view kNoise = "relative_noise";
constexpr std::string_view kFailures = "failures";

constexpr std::string_view kBest = "best";
constexpr std::string_view kBestValue = "best_value";
constexpr std::string_view kBestNorm = "best_norm";

constexpr std::string_view kLeastNorm = "least_norm";
constexpr std::string_view kLastGain = "last_gain";

enum class StallCause : uint8_t { kNoDirection, kNoDescent, kUndefined, kUnbounded, kRounding };

std::string Explain(StallCause cause, double norm) {
  switch (cause) {
    case StallCause::kNoDescent:
      return fmt::format(
          "the value does not fall in the direction that the gradient says it should: the gradient "
          "may be wrong (check it against finite differences), or the objective may be noisy or "
          "not smooth here. If max|g| = {:.3g} is small enough, loosen stop.gradient_tolerance",
          norm);
    case StallCause::kUndefined:
      return "the objective is undefined at every trial beyond this point, however near; if its "
             "domain ends here, set bounds";
    case StallCause::kUnbounded:
      return "the value keeps falling however far the search goes: the objective may have no "
             "minimum; check its sign, or set bounds";
    case StallCause::kNoDirection:
      return fmt::format(
          "no step from here can be represented (max|g| = {:.3g}); rescale the problem, or loosen "
          "max_move or stop.gradient_tolerance",
          norm);
    case StallCause::kRounding:
      break;
  }
  return fmt::format(
      "neither the value nor the gradient falls any more: rounding or noise keeps max|g| near "
      "{:.3g}; loosen stop.gradient_tolerance",
      norm);
}

void NoteGain(NextState& next_state) {
  next_state.Set(kLastGain, static_cast<double>(next_state.change.progress.iterations));
}

void Report(std::string_view value, std::string_view norm, NextState& next_state) {
  next_state.change.progress.value = next_state.scalar(value);
  next_state.change.progress.gradient_norm = next_state.scalar(norm);
}

void NoteSeen(const Move::End& trial, double norm, NextState& next_state) {
  if (trial.value < next_state.scalar(kBestValue)) NoteGain(next_state);
  if (std::pair(trial.value, norm) >=
      std::pair(next_state.scalar(kBestValue), next_state.scalar(kBestNorm)))
    return;
  next_state.Set(kBest, trial.point);
  next_state.Set(kBestValue, trial.value);
  next_state.Set(kBestNorm, norm);
}

void SetIterate(const Move::End& end, double norm, NextState& next_state) {
  next_state.Set(kIterate, end.point);
  next_state.Set(kGradient, end.gradient);
  next_state.Set(kValue, end.value);
  next_state.Set(kNorm, norm);
  NoteAccepted(next_state.change, end.value, norm);
  if (norm < next_state.scalar(kLeastNorm)) {
    next_state.Set(kLeastNorm, norm);
    NoteGain(next_state);
  }
}

void ForgetBest(NextState& next_state) {
  next_state.Set(kBest, next_state.vector(kIterate));
  next_state.Set(kBestValue, next_state.scalar(kValue));
  next_state.Set(kBestNorm, next_state.scalar(kNorm));
  next_state.Set(kLeastNorm, next_state.scalar(kNorm));
  NoteGain(next_state);
}

bool IsIdle(const NextState& next_state) {
  const double last_gain = next_state.scalar(kLastGain);
  return static_cast<double>(next_state.change.progress.iterations) - last_gain >
         20 + last_gain / 4;
}

void StartAgainAt(const Vector& point, NextState& next_state) {
  for (const std::string_view name : {kPoint, kIterate, kBest}) next_state.Set(name, point);
  next_state.Set(kValue, next_state.change.progress.value.value_or(0));
  next_state.Set(kNorm, next_state.change.progress.gradient_norm.value_or(0));
  ForgetBest(next_state);
  next_state.Set(kSearching, 0);
  next_state.Set(kFailures, 0);
  ForgetValue(next_state.change);
}

void Stall(StallCause cause, NextState& next_state) {
  if (cause == StallCause::kNoDescent &&
      next_state.scalar(kBestNorm) < 1e-6 * next_state.scalar(kFirstNorm))
    cause = StallCause::kRounding;
  next_state.change.progress.state = RunState::kStalled;
  next_state.change.progress.stop_reason = Explain(cause, next_state.scalar(kBestNorm));
}

void EndStep(const StopRules& rules, NextState& next_state) {
  Progress& progress = next_state.change.progress;
  const Progress before = progress;
  ApplyStopRules(WithDefaultTolerance(rules, next_state.change), next_state.change);
  const bool converged = progress.state == RunState::kConverged;
  if (before.state == RunState::kStalled) {
    if (!converged) {
      progress = before;
      Report(kBestValue, kBestNorm, next_state);
    }
    StartAgainAt(next_state.vector(converged ? kIterate : kBest), next_state);
  } else if (progress.state == RunState::kStepLimit) {
    Report(kBestValue, kBestNorm, next_state);
  }
}

void Reopen(const StopRules& rules, bool norm_holds, NextState& next_state) {
  Report(kValue, kNorm, next_state);
  ApplyStopRules(norm_holds ? WithDefaultTolerance(rules, next_state.change)
                            : StopRules{.max_steps = rules.max_steps},
                 next_state.change);
  if (next_state.change.progress.state == RunState::kStepLimit)
    Report(kBestValue, kBestNorm, next_state);
}

constexpr double kCoarseNoise = 1e-6;

class SearchDriver {
 public:
  SearchDriver(Spec spec, Box box, std::unique_ptr<Direction> direction)
      : spec_(std::move(spec)), box_(std::move(box)), direction_(std::move(direction)) {}

  State Tell(const State& state, const Evaluation& evaluation) const {
    NextState next_state(state);
    ++next_state.change.progress.steps;
    state.scalars[kSearching] != 0 ? TellTrial(evaluation, next_state)
                                   : TellStart(evaluation, next_state);
    EndStep(spec_.stop, next_state);
    return std::move(next_state.change);
  }

  Vector Solution(const State& state) const {
    const RunState ending = state.progress.state;
    return state
        .vectors[ending == RunState::kRunning || ending == RunState::kConverged ? kIterate : kBest];
  }

  State Update(const State& state, const Spec& before) const {
    NextState next_state(state);
    const bool new_bounds = spec_.bounds != before.bounds;
    const bool new_limits = new_bounds || max_move() != before.hyperparameters["max_move"];
    if (state.progress.running()) {
      if (new_limits && state.scalars[kSearching] != 0) next_state.Set(kOutdated, 1);
      if (new_bounds) ForgetBest(next_state);
      return std::move(next_state.change);
    }
    if (new_limits) StartAgainAt(box_.Clamp(Solution(state)), next_state);
    Reopen(spec_.stop, /*norm_holds=*/!new_bounds, next_state);
    return std::move(next_state.change);
  }

 private:
  double max_move() const { return spec_.hyperparameters["max_move"]; }

  double Norm(const Move::End& at) const {
    return MaxAbs(ProjectGradient(box_, at.point, at.gradient));
  }

  static Move::End Iterate(const NextState& next_state) {
    return {next_state.vector(kIterate), next_state.vector(kGradient), next_state.scalar(kValue)};
  }

  void TellStart(const Evaluation& evaluation, NextState& next_state) const {
    const Move::End start{next_state.vector(kPoint), evaluation.gradient,
                          evaluation.value.value_or(0)};
    NoteFirstNorm(next_state.change, Norm(start));
    SetIterate(start, Norm(start), next_state);
    ForgetBest(next_state);
    if (!BeginAfresh(next_state)) Stall(StallCause::kNoDirection, next_state);
  }

  void TellTrial(const Evaluation& evaluation, NextState& next_state) const {
    const Move::End trial{next_state.vector(kPoint), evaluation.gradient,
                          evaluation.value.value_or(NAN)};
    const bool defined =
        !evaluation.failed && std::isfinite(trial.value) && !trial.gradient.FirstNonFinite();
    const double norm = defined ? Norm(trial) : kInfinity;
    if (defined) NoteSeen(trial, norm, next_state);

    LineSearch search(next_state.change.scalars);
    const double step = search.step();
    const LineSearch::Verdict verdict =
        defined ? search.Observe(trial.value - next_state.scalar(kValue),
                                 Dot(trial.gradient, next_state.vector(kDirection)),
                                 norm <= GradientTolerance(spec_.stop, next_state.change))
                : search.Observe(NAN, NAN);
    if (verdict == LineSearch::Verdict::kLower) {
      next_state.Set(kLowPoint, trial.point);
      next_state.Set(kLowGradient, trial.gradient);
      next_state.Set(kLowValue, trial.value);
    }
    const bool outdated = next_state.scalar(kOutdated) != 0;
    if (verdict == LineSearch::Verdict::kAccept ||
        (outdated && verdict == LineSearch::Verdict::kLower)) {
      Accept(trial, step, next_state);
    } else if (outdated) {
      if (!Begin({next_state.vector(kDirection), search.step()}, next_state) &&
          !BeginAfresh(next_state))
        Stall(StallCause::kNoDirection, next_state);
    } else if (search.exhausted() || !AskTrial(search, next_state)) {
      GiveUpSearch(search, next_state);
    }
  }

  void Accept(const Move::End& end, double step, NextState& next_state) const {
    const Move move{.from = Iterate(next_state),
                    .to = end,
                    .direction = next_state.vector(kDirection),
                    .step = step};
    ++next_state.change.progress.iterations;
    next_state.change.progress.learning_rate = step;
    next_state.Set(kFailures, 0);
    if (step >= LineSearch(next_state.change.scalars).max_step()) ForgetValue(next_state.change);
    SetIterate(end, Norm(end), next_state);
    if (IsIdle(next_state)) {
      Stall(StallCause::kRounding, next_state);
    } else if (!Begin(direction_->Next(move, box_, next_state), next_state) &&
               !BeginAfresh(next_state)) {
      Stall(StallCause::kNoDirection, next_state);
    }
  }

  void GiveUpSearch(const LineSearch& search, NextState& next_state) const {
    const Sample& high = search.high();
    const bool lower =
        search.low().step > 0 && next_state.scalar(kLowValue) < next_state.scalar(kValue);
    const bool contradicted = search.bracketed() && high.slope * search.low().slope > 0;
    const bool gained =
        lower && (!contradicted ||
                  next_state.scalar(kValue) - next_state.scalar(kLowValue) > Noise(next_state));
    if (lower && !search.bracketed() && search.exhausted()) {
      Stall(StallCause::kUnbounded, next_state);
    } else if (gained || search.nearly_done()) {
      Accept({next_state.vector(kLowPoint), next_state.vector(kLowGradient),
              next_state.scalar(kLowValue)},
             search.low().step, next_state);
    } else {
      const bool retry =
          next_state.scalar(kFailures) == 0 && next_state.change.progress.iterations > 0;
      next_state.Set(kFailures, 1);
      if (retry) next_state.Set(kNoise, kCoarseNoise);
      if (retry && BeginAfresh(next_state)) return;
      Stall(std::isnan(high.change) ? StallCause::kUndefined : StallCause::kNoDescent, next_state);
    }
  }

  static double Noise(const NextState& next_state) {
    return next_state.scalar(kNoise) * std::abs(next_state.scalar(kValue));
  }

  bool BeginAfresh(NextState& next_state) const {
    direction_->Forget(next_state);
    const Move::End at = Iterate(next_state);
    const Vector free = ProjectGradient(box_, at.point, at.gradient);
    return Begin({Scaled(-1, at.gradient), 1 / std::sqrt(Dot(free, free))}, next_state);
  }

  bool Begin(Proposal proposal, NextState& next_state) const {
    const Move::End at = Iterate(next_state);
    if (!(proposal.step > 0 && proposal.step < kInfinity)) return false;
    if (box_.bounded())
      proposal = {ClampMove(box_, at.point, Scaled(proposal.step, proposal.direction)), 1};
    const Vector direction = proposal.direction.As(spec_.data_type);
    const double slope = Dot(at.gradient, direction);
    if (!(slope < 0 && slope > -kInfinity)) return false;

    next_state.Set(kDirection, direction);
    next_state.Set(kLowPoint, at.point);
    next_state.Set(kSearching, 1);
    next_state.Set(kOutdated, 0);
    LineSearch search({.slope = slope,
                       .wolfe_c2 = direction_->wolfe_c2(),
                       .max_step = Ray{at.point, direction, box_, max_move()}.MaxStep(),
                       .noise = Noise(next_state)},
                      proposal.step);
    return AskTrial(search, next_state);
  }

  bool AskTrial(LineSearch& search, NextState& next_state) const {
    const Vector origin = next_state.vector(kIterate);
    const Vector direction = next_state.vector(kDirection);
    const Ray ray{origin, direction, box_, max_move()};
    if (!std::isfinite(search.step())) return false;
    Vector point = ray.At(search.step());
    while (point == next_state.vector(kLowPoint) ||
           (search.bracketed() && point == next_state.vector(kPoint))) {
      if (!search.Lengthen()) return false;
      point = ray.At(search.step());
    }
    next_state.Set(kPoint, point);
    search.Save(next_state.change.scalars);
    return true;
  }

  const Spec spec_;
  const Box box_;
  const std::unique_ptr<Direction> direction_;
};

constexpr std::string_view kTrueNorm = "true_norm";
constexpr std::string_view kConfirmed = "confirmed";

class LinearCg {
 public:
  explicit LinearCg(Spec spec) : spec_(std::move(spec)) {}

  State Tell(const State& state, const Evaluation& evaluation) const {
    NextState next_state(state);
    ++next_state.change.progress.steps;
    const std::string stall = state.want == Want::kProduct
                                  ? TellProduct(evaluation.gradient, next_state)
                                  : TellGradient(evaluation, next_state);
    ApplyRulesInForce(next_state);
    if (!stall.empty() && next_state.change.progress.state != RunState::kConverged) {
      next_state.change.progress.state = RunState::kStalled;
      next_state.change.progress.stop_reason = stall;
      AskGradient(next_state);
      next_state.change.scalars.Erase(kTrueNorm);
    }
    return std::move(next_state.change);
  }

  State Update(const State& state) const {
    NextState next_state(state);
    if (!state.progress.running()) ApplyRulesInForce(next_state);
    return std::move(next_state.change);
  }

 private:
  static std::string TellGradient(const Evaluation& evaluation, NextState& next_state) {
    const double norm = MaxAbs(evaluation.gradient);
    const double* before = next_state.change.scalars.Find(kTrueNorm);
    const bool no_gain = before != nullptr && norm >= *before;
    NoteFirstNorm(next_state.change, norm);
    NoteAccepted(next_state.change, evaluation.value, norm);
    next_state.Set(kTrueNorm, norm);
    next_state.Set(kConfirmed, 1);
    next_state.Set(kGradient, evaluation.gradient);
    next_state.Set(kPoint, Scaled(-1, evaluation.gradient));
    next_state.change.want = Want::kProduct;
    if (!no_gain && Dot(evaluation.gradient, evaluation.gradient) > 0) return "";
    return fmt::format(
        "the true gradient stays at max|g| = {:.3g}: either the products are not A times the point "
        "for the A behind the gradients, or rounding allows no better and "
        "stop.gradient_tolerance must be looser",
        norm);
  }

  std::string TellProduct(const Vector& product, NextState& next_state) const {
    const Vector d = next_state.vector(kPoint);
    const Vector g = next_state.vector(kGradient);
    const double curvature = Dot(d, product);
    if (!(curvature > 0 && curvature < kInfinity)) {
      return fmt::format(
          "A is not positive definite, or is too large: d.Ad = {:.3g} along the direction asked "
          "about",
          curvature);
    }
    const double step = Dot(g, g) / curvature;
    next_state.Set(kIterate, Plus(next_state.vector(kIterate), step, d));
    next_state.Set(kGradient, Plus(g, step, product));
    next_state.Set(kConfirmed, 0);
    ++next_state.change.progress.iterations;
    next_state.change.progress.learning_rate = step;

    const Vector next_g = next_state.vector(kGradient);
    const double norm = MaxAbs(next_g);
    NoteAccepted(next_state.change, std::nullopt, norm);
    const double precision = WithType(
        spec_.data_type, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
    if (norm <= std::max(GradientTolerance(spec_.stop, next_state.change),
                         precision * next_state.scalar(kTrueNorm))) {
      AskGradient(next_state);
    } else {
      next_state.Set(kPoint, Plus(Scaled(-1, next_g), FletcherReevesBeta(next_g, g), d));
    }
    return "";
  }

  static void AskGradient(NextState& next_state) {
    next_state.Set(kPoint, next_state.vector(kIterate));
    next_state.change.want = Want::kGradient;
  }

  void ApplyRulesInForce(NextState& next_state) const {
    ApplyStopRules(next_state.scalar(kConfirmed) != 0
                       ? WithDefaultTolerance(spec_.stop, next_state.change)
                       : StopRules{.max_steps = spec_.stop.max_steps},
                   next_state.change);
  }

  const Spec spec_;
};

}  // namespace

State StepSearch(const Spec& spec, const Box& box, const State& state,
                 const Evaluation& evaluation) {
  return SearchDriver(spec, box, DirectionOf(spec)).Tell(state, evaluation);
}

State UpdateSearch(const Spec& spec, const Box& box, const State& state, const Spec& before) {
  return SearchDriver(spec, box, DirectionOf(spec)).Update(state, before);
}

State StepLinearCg(const Spec& spec, const State& state, const Evaluation& evaluation) {
  return LinearCg(spec).Tell(state, evaluation);
}

State UpdateLinearCg(const Spec& spec, const State& state) { return LinearCg(spec).Update(state); }

}  // namespace gradus::upgrade::frozen
