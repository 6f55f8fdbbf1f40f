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
constexpr std::string_view kHeading = "direction";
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

void NoteGain(Draft& draft) {
  draft.Set(kLastGain, static_cast<double>(draft.change.progress.iterations));
}

void Report(std::string_view value, std::string_view norm, Draft& draft) {
  draft.change.progress.value = draft.scalar(value);
  draft.change.progress.gradient_norm = draft.scalar(norm);
}

void NoteSeen(const Move::End& trial, double norm, Draft& draft) {
  if (trial.value < draft.scalar(kBestValue)) NoteGain(draft);
  if (std::pair(trial.value, norm) >= std::pair(draft.scalar(kBestValue), draft.scalar(kBestNorm)))
    return;
  draft.Set(kBest, trial.point);
  draft.Set(kBestValue, trial.value);
  draft.Set(kBestNorm, norm);
}

void Settle(const Move::End& end, double norm, Draft& draft) {
  draft.Set(kIterate, end.point);
  draft.Set(kGradient, end.gradient);
  draft.Set(kValue, end.value);
  draft.Set(kNorm, norm);
  NoteAccepted(draft.change, end.value, norm);
  if (norm < draft.scalar(kLeastNorm)) {
    draft.Set(kLeastNorm, norm);
    NoteGain(draft);
  }
}

void ForgetBest(Draft& draft) {
  draft.Set(kBest, draft.vector(kIterate));
  draft.Set(kBestValue, draft.scalar(kValue));
  draft.Set(kBestNorm, draft.scalar(kNorm));
  draft.Set(kLeastNorm, draft.scalar(kNorm));
  NoteGain(draft);
}

bool IsIdle(const Draft& draft) {
  const double last_gain = draft.scalar(kLastGain);
  return static_cast<double>(draft.change.progress.iterations) - last_gain > 20 + last_gain / 4;
}

void StartAgainAt(const Vector& point, Draft& draft) {
  for (const std::string_view name : {kPoint, kIterate, kBest}) draft.Set(name, point);
  draft.Set(kValue, draft.change.progress.value.value_or(0));
  draft.Set(kNorm, draft.change.progress.gradient_norm.value_or(0));
  ForgetBest(draft);
  draft.Set(kSearching, 0);
  draft.Set(kFailures, 0);
  ForgetValue(draft.change);
}

void Stall(StallCause cause, Draft& draft) {
  if (cause == StallCause::kNoDescent && draft.scalar(kBestNorm) < 1e-6 * draft.scalar(kFirstNorm))
    cause = StallCause::kRounding;
  draft.change.progress.state = RunState::kStalled;
  draft.change.progress.stop_reason = Explain(cause, draft.scalar(kBestNorm));
}

void JudgeSearch(const StopRules& rules, Draft& draft) {
  Progress& progress = draft.change.progress;
  const Progress before = progress;
  Judge(WithDefaultTolerance(rules, draft.change), draft.change);
  const bool converged = progress.state == RunState::kConverged;
  if (before.state == RunState::kStalled) {
    if (!converged) {
      progress = before;
      Report(kBestValue, kBestNorm, draft);
    }
    StartAgainAt(draft.vector(converged ? kIterate : kBest), draft);
  } else if (progress.state == RunState::kStepLimit) {
    Report(kBestValue, kBestNorm, draft);
  }
}

void Reopen(const StopRules& rules, bool norm_holds, Draft& draft) {
  Report(kValue, kNorm, draft);
  Judge(norm_holds ? WithDefaultTolerance(rules, draft.change)
                   : StopRules{.max_steps = rules.max_steps},
        draft.change);
  if (draft.change.progress.state == RunState::kStepLimit) Report(kBestValue, kBestNorm, draft);
}

constexpr double kCoarseNoise = 1e-6;

class SearchDriver {
 public:
  SearchDriver(Spec spec, Box box, std::unique_ptr<Direction> direction)
      : spec_(std::move(spec)), box_(std::move(box)), direction_(std::move(direction)) {}

  State Tell(const State& state, const Evaluation& evaluation) const {
    Draft draft(state);
    ++draft.change.progress.steps;
    state.scalars[kSearching] != 0 ? TellTrial(evaluation, draft) : TellStart(evaluation, draft);
    JudgeSearch(spec_.stop, draft);
    return std::move(draft.change);
  }

  Vector Solution(const State& state) const {
    const RunState ending = state.progress.state;
    return state
        .vectors[ending == RunState::kRunning || ending == RunState::kConverged ? kIterate : kBest];
  }

  State Adopt(const State& state, const Spec& before) const {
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

 private:
  double max_move() const { return spec_.hyperparameters["max_move"]; }

  double Norm(const Move::End& at) const {
    return MaxAbs(ProjectGradient(box_, at.point, at.gradient));
  }

  static Move::End Iterate(const Draft& draft) {
    return {draft.vector(kIterate), draft.vector(kGradient), draft.scalar(kValue)};
  }

  void TellStart(const Evaluation& evaluation, Draft& draft) const {
    const Move::End start{draft.vector(kPoint), evaluation.gradient, evaluation.value.value_or(0)};
    NoteFirstNorm(draft.change, Norm(start));
    Settle(start, Norm(start), draft);
    ForgetBest(draft);
    if (!BeginAfresh(draft)) Stall(StallCause::kNoDirection, draft);
  }

  void TellTrial(const Evaluation& evaluation, Draft& draft) const {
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
  }

  void Accept(const Move::End& end, double step, Draft& draft) const {
    const Move move{
        .from = Iterate(draft), .to = end, .direction = draft.vector(kHeading), .step = step};
    ++draft.change.progress.iterations;
    draft.change.progress.learning_rate = step;
    draft.Set(kFailures, 0);
    if (step >= LineSearch(draft.change.scalars).max_step()) ForgetValue(draft.change);
    Settle(end, Norm(end), draft);
    if (IsIdle(draft)) {
      Stall(StallCause::kRounding, draft);
    } else if (!Begin(direction_->Next(move, box_, draft), draft) && !BeginAfresh(draft)) {
      Stall(StallCause::kNoDirection, draft);
    }
  }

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

  bool BeginAfresh(Draft& draft) const {
    direction_->Forget(draft);
    const Move::End at = Iterate(draft);
    const Vector free = ProjectGradient(box_, at.point, at.gradient);
    return Begin({Scaled(-1, at.gradient), 1 / std::sqrt(Dot(free, free))}, draft);
  }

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

constexpr std::string_view kTrueNorm = "true_norm";
constexpr std::string_view kConfirmed = "confirmed";

class LinearCg {
 public:
  explicit LinearCg(Spec spec) : spec_(std::move(spec)) {}

  State Tell(const State& state, const Evaluation& evaluation) const {
    Draft draft(state);
    ++draft.change.progress.steps;
    const std::string stall = state.want == Want::kProduct ? TellProduct(evaluation.gradient, draft)
                                                           : TellGradient(evaluation, draft);
    JudgeLinear(draft);
    if (!stall.empty() && draft.change.progress.state != RunState::kConverged) {
      draft.change.progress.state = RunState::kStalled;
      draft.change.progress.stop_reason = stall;
      AskGradient(draft);
      draft.change.scalars.Erase(kTrueNorm);
    }
    return std::move(draft.change);
  }

  State Adopt(const State& state) const {
    Draft draft(state);
    if (!state.progress.running()) JudgeLinear(draft);
    return std::move(draft.change);
  }

 private:
  static std::string TellGradient(const Evaluation& evaluation, Draft& draft) {
    const double norm = MaxAbs(evaluation.gradient);
    const double* before = draft.change.scalars.Find(kTrueNorm);
    const bool no_gain = before != nullptr && norm >= *before;
    NoteFirstNorm(draft.change, norm);
    NoteAccepted(draft.change, evaluation.value, norm);
    draft.Set(kTrueNorm, norm);
    draft.Set(kConfirmed, 1);
    draft.Set(kGradient, evaluation.gradient);
    draft.Set(kPoint, Scaled(-1, evaluation.gradient));
    draft.change.want = Want::kProduct;
    if (!no_gain && Dot(evaluation.gradient, evaluation.gradient) > 0) return "";
    return fmt::format(
        "the true gradient stays at max|g| = {:.3g}: either the products are not A times the point "
        "for the A behind the gradients, or rounding allows no better and "
        "stop.gradient_tolerance must be looser",
        norm);
  }

  std::string TellProduct(const Vector& product, Draft& draft) const {
    const Vector d = draft.vector(kPoint);
    const Vector g = draft.vector(kGradient);
    const double curvature = Dot(d, product);
    if (!(curvature > 0 && curvature < kInfinity)) {
      return fmt::format(
          "A is not positive definite, or is too large: d.Ad = {:.3g} along the direction asked "
          "about",
          curvature);
    }
    const double step = Dot(g, g) / curvature;
    draft.Set(kIterate, Plus(draft.vector(kIterate), step, d));
    draft.Set(kGradient, Plus(g, step, product));
    draft.Set(kConfirmed, 0);
    ++draft.change.progress.iterations;
    draft.change.progress.learning_rate = step;

    const Vector next_g = draft.vector(kGradient);
    const double norm = MaxAbs(next_g);
    NoteAccepted(draft.change, std::nullopt, norm);
    const double precision = WithType(
        spec_.data_type, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
    if (norm <= std::max(GradientTolerance(spec_.stop, draft.change),
                         precision * draft.scalar(kTrueNorm))) {
      AskGradient(draft);
    } else {
      draft.Set(kPoint, Plus(Scaled(-1, next_g), FletcherReevesBeta(next_g, g), d));
    }
    return "";
  }

  static void AskGradient(Draft& draft) {
    draft.Set(kPoint, draft.vector(kIterate));
    draft.change.want = Want::kGradient;
  }

  void JudgeLinear(Draft& draft) const {
    Judge(draft.scalar(kConfirmed) != 0 ? WithDefaultTolerance(spec_.stop, draft.change)
                                        : StopRules{.max_steps = spec_.stop.max_steps},
          draft.change);
  }

  const Spec spec_;
};

}  // namespace

State StepSearch(const Spec& spec, const Box& box, const State& state,
                 const Evaluation& evaluation) {
  return SearchDriver(spec, box, DirectionOf(spec)).Tell(state, evaluation);
}

State UpdateSearch(const Spec& spec, const Box& box, const State& state, const Spec& before) {
  return SearchDriver(spec, box, DirectionOf(spec)).Adopt(state, before);
}

State StepLinearCg(const Spec& spec, const State& state, const Evaluation& evaluation) {
  return LinearCg(spec).Tell(state, evaluation);
}

State UpdateLinearCg(const Spec& spec, const State& state) { return LinearCg(spec).Adopt(state); }

}  // namespace gradus::upgrade::frozen
