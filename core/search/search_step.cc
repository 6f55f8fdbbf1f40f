#include "gradus/core/search/search_step.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// The share of a value that may be rounding error. The second is Hager and Zhang's figure. It is
// for objectives computed in float32, and for any other once a search has been stuck.
constexpr double kFineNoise = 1e-13;
constexpr double kCoarseNoise = 1e-6;

// A value that has not changed at all may have been printed with few digits, if the change that was
// expected is under this share of it.
constexpr double kCoarsestPrint = 1e-3;

// A change in value shows the curvature only if it is this many times the noise, and this share of
// the value, which may have been computed in float32.
constexpr double kClearOfNoise = 100;
constexpr double kClearShare = 1e-5;

// A search that noise may be holding up starts afresh this often, each time with this many times
// the allowance for it.
constexpr uint32_t kMostVainStarts = 2;
constexpr double kMoreNoise = 10;

EvaluatedPoint WithoutGradient(EvaluatedPoint at) {
  at.gradient = {};
  return at;
}

}  // namespace

double InitialNoise(DataType type) {
  return type == DataType::kFloat32 ? kCoarseNoise : kFineNoise;
}

absl::StatusOr<Obstacle> SearchStep::Tell(const Evaluation& evaluation) {
  const bool at_iterate = !search_.line_search && !search_.probe;
  if (at_iterate) GRADUS_RETURN_IF_ERROR(CheckStart(evaluation));
  if (!evaluation.failed) GRADUS_RETURN_IF_ERROR(CheckValuePresent(evaluation, WantOf(spec_)));
  const std::optional<EvaluatedPoint> found = Evaluated(evaluation);
  if (found && (!search_.line_search || search_.evidence.unexplored > 0))
    RecordGradient(found->gradient, search_.evidence);
  Stall stall;
  if (search_.line_search) {
    stall = TellTrial(
        found, !evaluation.failed && evaluation.gradient.empty() ? evaluation.value : std::nullopt,
        LineSearch(*search_.line_search));
  } else {
    stall = at_iterate && found ? TellStart(*found) : TellProbe(found);
  }
  return Obstacle{.stall_reason = stall ? Judging().Explain(*stall) : ""};
}

// ---- Evaluations.

absl::Status SearchStep::CheckStart(const Evaluation& evaluation) const {
  GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, WantOf(spec_)));
  GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
  if (std::isfinite(Dot(evaluation.gradient, evaluation.gradient))) return absl::OkStatus();
  return Error(kOverflow,
               "the gradient reaches {:g}, and its square overflows; scale the objective down",
               MaxAbs(evaluation.gradient));
}

// Gives nothing where the objective is undefined, or the value has come alone.
std::optional<EvaluatedPoint> SearchStep::Evaluated(const Evaluation& evaluation) const {
  if (evaluation.failed || evaluation.gradient.empty() ||
      !std::isfinite(evaluation.value.value_or(0)) || evaluation.gradient.FirstNonFinite()) {
    return std::nullopt;
  }
  const Vector& point = state_.request().point;
  return EvaluatedPoint{
      .point = point,
      .gradient = evaluation.gradient,
      .value = uses_values_ ? evaluation.value.value_or(0) : search_.iterate.value,
      .gradient_norm = NormAt(point, evaluation.gradient),
      .reported_value = uses_values_ ? std::nullopt : evaluation.value};
}

SearchStep::Stall SearchStep::TellStart(const EvaluatedPoint& start) {
  search_.success.clear();
  SetIterate(start);
  ResetBest();
  const Convergence convergence = Judging();
  search_.last_gain = convergence.Here(state_.progress.iterations);
  if (convergence.slope() == 0) return Succeed(convergence);
  const std::optional<Proposal> resumed =
      direction_.Resume(units_.PositionOf(start), search_.memory);
  if (resumed && Begin(*resumed, convergence)) return std::nullopt;
  return BeginSteepest(convergence);
}

SearchStep::Stall SearchStep::TellTrial(std::optional<EvaluatedPoint> trial,
                                        std::optional<double> rejected_value, LineSearch line) {
  using Verdict = LineSearch::Verdict;
  Verdict verdict = Verdict::kHigher;
  if (trial) {
    verdict = Observe(*trial, line);
  } else if (rejected_value && std::isfinite(*rejected_value)) {
    line.ObserveRejected(*rejected_value - search_.iterate.value);
  } else {
    line.Observe(NAN, NAN);
  }
  if (trial && verdict != Verdict::kHigher) search_.lowest_trial = *trial;

  if (verdict == Verdict::kAccept || (search_.outdated && verdict == Verdict::kLower))
    return Accept(line);
  if (search_.outdated)
    return BeginOrRestart({units_.Divided(search_.direction), line.step()}, Judging());
  // The parameters that are at their minima may have spoilt the trial for the others.
  if (search_.evidence.unexplored > 0 && line.state().low.step == 0)
    return Explore(trial ? UnmovedGradient(search_.iterate, *trial) : Vector());
  if (line.exhausted() || !AskTrial(line)) return GiveUp(line);
  return std::nullopt;
}

// Hands a trial to the line search, and keeps it if it is the lowest point so far.
LineSearch::Verdict SearchStep::Observe(EvaluatedPoint& trial, LineSearch& line) {
  RecordCurvature(trial, units_, search_);
  uint32_t& widenings = search_.evidence.probe_widenings;
  const bool is_on_step = OnOneStep(trial, search_.iterate);
  if (is_on_step && widenings == 0 &&
      AreFarApart(trial, search_.iterate, units_.Sizes(trial.point, search_.start)))
    widenings = 1;
  const double value = search_.iterate.value;
  const double expected = line.step() * -line.state().options.initial_slope;
  // A parameter in far larger units than its size moves the value by less than the noise at first.
  const bool is_lost = search_.evidence.unexplored > 0 &&
                       std::abs(trial.value - value) < kClearOfNoise * search_.evidence.value_noise;
  const bool is_rounded = trial.value == value && (expected <= kCoarsestPrint * std::abs(value) ||
                                                   widenings > 0 || is_on_step);
  const bool is_telling = uses_values_ && !is_lost && !is_rounded;
  const LineSearch::Verdict verdict = line.Observe(
      is_telling ? std::optional(trial.value - value) : std::nullopt,
      Dot(trial.gradient, search_.direction), trial.gradient_norm <= spec_.stop.gradient_tolerance);
  if (!uses_values_) {
    const bool higher = verdict == LineSearch::Verdict::kHigher;
    trial.value += (higher ? line.state().high : line.state().low).change;
  }
  const EvaluatedPoint& best = search_.best;
  // An integral of forces that have no energy falls for ever, so it cannot say which point is best.
  if (uses_values_
          ? std::pair(trial.value, trial.gradient_norm) < std::pair(best.value, best.gradient_norm)
          : trial.gradient_norm < best.gradient_norm)
    search_.best = WithoutGradient(trial);
  return verdict;
}

// ---- The end of a line search.

// Moves to the lowest trial, and decides what comes next.
SearchStep::Stall SearchStep::Accept(const LineSearch& line) {
  const EvaluatedPoint from = search_.iterate;
  const LineSample& end = line.state().low;
  const uint64_t iteration = ++state_.progress.iterations;
  state_.progress.learning_rate = end.step;
  // A small change in value is no sign of convergence if the move was cut short, or was a test.
  if (end.step >= line.state().options.max_step || search_.evidence.unexplored > 0)
    ForgetValueTrend(state_);
  SetIterate(search_.lowest_trial);
  Convergence convergence = Judging();
  convergence.RecordMove(from.point, end.change, iteration);
  if (convergence.slope() == 0) return Succeed(convergence);
  if (search_.evidence.unexplored > 0 && !convergence.Matters(-end.change)) return Explore();
  search_.evidence.unexplored = 0;

  const bool is_clear =
      uses_values_ && std::abs(end.change) > std::max(kClearOfNoise * convergence.value_noise(),
                                                      kClearShare * std::abs(from.value));
  const Move move{.s = units_.Divided(Plus(search_.iterate.point, -1, from.point)),
                  .old_gradient = units_.Multiplied(from.gradient),
                  .direction = units_.Divided(search_.direction),
                  .step = end.step,
                  .change = is_clear ? std::optional(end.change) : std::nullopt};
  const Position at = units_.PositionOf(search_.iterate);
  const Proposal next = direction_.Next(move, at, search_.memory);
  const double predicted_fall = -next.step * Dot(at.gradient, next.direction) / 2;
  // A gradient tolerance takes the place of the default stop rule.
  if (!spec_.stop.gradient_tolerance && convergence.HasConverged(predicted_fall, iteration))
    return Explore();
  if (convergence.HasStoppedGaining(iteration)) return BeginProbe();
  if (convergence.IsCrawling(-end.change, iteration)) {
    if (convergence.HasLongCrawled(iteration)) return BeginProbe();
    if (const std::optional<Vector> escape = convergence.MoveOutOfCrawl())
      return BeginOrRestart(Along(*escape), convergence);
  }
  return BeginOrRestart(next, convergence);
}

// Ends a line search that has found no step that meets the Wolfe conditions.
SearchStep::Stall SearchStep::GiveUp(const LineSearch& line) {
  const LineSearchState& found = line.state();
  const double fall = search_.iterate.value - search_.lowest_trial.value;
  const bool lower = found.low.step > 0 && fall > 0;
  if (lower && !found.bracketed && line.exhausted()) return StallCause::kUnbounded;
  const bool contradicted = found.bracketed && found.high.slope * found.low.slope > 0;
  if ((lower && !contradicted) || line.nearly_done()) return Accept(line);
  if (search_.evidence.unexplored > 0) return Explore();
  if (lower) {
    search_.evidence.fall += fall;
    ++state_.progress.iterations;
    ForgetValueTrend(state_);
    SetIterate(search_.lowest_trial);
  }
  return BeginProbe();
}

// The iterate has met the stop rule. It is a success unless some parameters are still to be
// tried.
SearchStep::Stall SearchStep::Explore(const Vector& steady_gradient) {
  Evidence& evidence = search_.evidence;
  const Convergence convergence = Judging();
  if (convergence.HasRunAway()) return StallCause::kRunaway;
  const auto [move, count] = convergence.UnexploredMove(steady_gradient);
  const uint64_t before = std::exchange(evidence.unexplored, count);
  evidence.passes = 0;
  if ((before == 0 || count < before) && Begin(Along(move), convergence)) return std::nullopt;
  return Succeed(convergence);
}

SearchStep::Stall SearchStep::Succeed(const Convergence& convergence) {
  // The slope can underflow to zero while a gradient tolerance is still unmet.
  if (search_.iterate.gradient_norm > spec_.stop.gradient_tolerance.value_or(kInfinity))
    return StallCause::kNoDirection;
  search_.success = convergence.ExplainSuccess();
  AskAgainAt(search_.iterate.point);
  return std::nullopt;
}

// ---- A run that is stuck.

SearchStep::Stall SearchStep::BeginProbe() {
  search_.line_search.reset();
  search_.probe.emplace();
  search_.start = Judging().ShrunkStart();
  search_.outdated = false;
  search_.direction =
      ProbeMove(search_.iterate, Judging().reach(), search_.evidence.probe_widenings)
          .As(spec_.data_type);
  state_.request().point = ray().At(1);
  return std::nullopt;
}

SearchStep::Stall SearchStep::WidenProbe() {
  ++search_.evidence.probe_widenings;
  return BeginProbe();
}

SearchStep::Stall SearchStep::TellProbe(const std::optional<EvaluatedPoint>& found) {
  if (search_.outdated) return BeginSteepest(Judging());
  if (!found) return StallCause::kUndefined;
  if (uses_values_ && found->value < search_.best.value) search_.best = WithoutGradient(*found);
  const EvaluatedPoint nearer = search_.probe.value_or(ProbeState()).nearer;
  Evidence& evidence = search_.evidence;
  const bool can_widen = CanWidenProbe(spec_.data_type, evidence.probe_widenings);
  if (can_widen && OnOneStep(nearer.point.empty() ? search_.iterate : nearer, *found))
    return WidenProbe();
  if (nearer.point.empty()) {
    search_.probe = {*found};
    state_.request().point = ray().At(2);
    return std::nullopt;
  }

  const Convergence convergence = Judging();
  const ProbeFindings findings =
      ReadProbes(search_.iterate, nearer, *found, convergence.reach(), evidence,
                 uses_values_ ? convergence.value_noise() : kInfinity, convergence.Range());
  if (can_widen && convergence.MissesSteps(findings)) return WidenProbe();
  evidence.value_noise = std::max(evidence.value_noise, findings.value_noise);
  evidence.slope_noise = std::max(evidence.slope_noise, findings.slope_noise);
  const bool last_try = !convergence.HasGainedSinceStuck(state_.progress.iterations);
  // The probes may have met less noise than there is, which would hide a way down.
  const bool may_retry = evidence.value_noise > kFineNoise * std::abs(search_.iterate.value) &&
                         search_.vain_starts < kMostVainStarts;
  const bool is_final = last_try && !(may_retry && findings.is_clear && !findings.wrong_gradient);
  if (!spec_.stop.gradient_tolerance && convergence.IsStuckAtMinimum(findings, is_final))
    return Explore(findings.steady_gradient);
  search_.vain_starts = last_try ? search_.vain_starts + 1 : 0;
  if (is_final) {
    const StallCause cause = convergence.CauseOfStall(findings);
    if (cause != StallCause::kNoProgress || !may_retry) return cause;
  }
  if (last_try) evidence.value_noise *= kMoreNoise;

  if (!findings.wrong_gradient) search_.relative_noise = kCoarseNoise;
  search_.last_stuck = convergence.Here(state_.progress.iterations);
  if (findings.odd_gradient || findings.odd_value) {
    ForgetValueTrend(state_);
    SetIterate(*found);
    if (findings.odd_value) ResetBest();
  } else {
    WorkInSizes();
  }
  return StartAfresh(findings.steady_gradient);
}

// Bad scaling may be what holds the search up, so it takes the parameters' sizes for its scales.
void SearchStep::WorkInSizes() {
  const Vector sizes = units_.Sizes(search_.iterate.point, search_.start).As(spec_.data_type);
  if (!sizes.FirstNonFinite()) search_.own_scales = sizes;
  units_ = units_.WorkingIn(search_.own_scales);
}

// Begins again with no memory, and with a move in proportion to the parameters' sizes.
SearchStep::Stall SearchStep::StartAfresh(const Vector& steady_gradient) {
  const Convergence convergence = Judging();
  if (convergence.slope() == 0) return Succeed(convergence);
  search_.evidence.passes = 0;
  search_.last_gain = convergence.Here(state_.progress.iterations);
  search_.memory = {};
  // The noise that the other parameters make would hide the way down of those that are steady.
  if (const std::optional<Vector> move = convergence.MoveOfSteady(steady_gradient))
    return BeginOrRestart(Along(*move), convergence);
  const Vector& reach = convergence.reach();
  const Vector move = Times(reach, Times(reach, search_.iterate.gradient));
  constexpr double kFirstShare = 1e-3;  // No parameter moves by more than this share of its reach.
  return BeginOrRestart(Along(Scaled(-kFirstShare / convergence.slope(), move)), convergence);
}

// ---- The start of a line search.

// The direction gets the slope that the negative gradient has, since conjugate gradient adds the
// two.
Proposal SearchStep::Along(const Vector& move) const {
  const Vector g = units_.Multiplied(search_.iterate.gradient);
  const double step = -Dot(search_.iterate.gradient, move) / Dot(g, g);
  return {Scaled(1 / step, units_.Divided(move)), step};
}

SearchStep::Stall SearchStep::BeginOrRestart(const Proposal& proposal,
                                             const Convergence& convergence) {
  return Begin(proposal, convergence) ? std::nullopt : BeginSteepest(convergence);
}

SearchStep::Stall SearchStep::BeginSteepest(const Convergence& convergence) {
  search_.memory = {};
  const Position at = units_.PositionOf(search_.iterate);
  const Vector g = FreeGradient(at);
  const double* length = spec_.hyperparameters.Find("initial_step");
  const double step = length != nullptr && search_.own_scales.empty()
                          ? *length / std::sqrt(Dot(g, g))
                          : units_.FirstStep(at, uses_values_ ? std::optional(search_.iterate.value)
                                                              : std::nullopt);
  if (Begin({Scaled(-1, g), step}, convergence)) return std::nullopt;
  return StallCause::kNoDirection;
}

// Begins a line search from the iterate, unless the proposal does not lead downhill.
bool SearchStep::Begin(Proposal proposal, const Convergence& convergence) {
  const EvaluatedPoint& at = search_.iterate;
  if (!(proposal.step > 0 && proposal.step < kInfinity)) return false;
  proposal.direction = units_.Multiplied(proposal.direction);
  if (const Box& box = units_.box(); box.bounded())
    proposal = {ClampMove(box, at.point, Scaled(proposal.step, proposal.direction)), 1};
  const Vector direction = proposal.direction.As(spec_.data_type);
  const double slope = Dot(at.gradient, direction);
  if (!(slope < 0 && slope > -kInfinity)) return false;
  search_.probe.reset();
  search_.direction = direction;
  search_.lowest_trial = at;
  search_.outdated = false;
  double max_step = ray().MaxStep();
  // Slopes alone cannot tell that a long step has crossed a ridge, so no parameter moves by more
  // than its size, unless the user has said how far is safe.
  if (!uses_values_ && std::isinf(spec_.hyperparameters["max_move"]))
    max_step =
        std::min(max_step, 1 / MaxAbs(Over(direction, units_.Sizes(at.point, search_.start))));
  LineSearch line({.initial_slope = slope,
                   .wolfe_c2 = direction_.wolfe_c2(),
                   .max_step = max_step,
                   .noise = convergence.value_noise(),
                   .weak = direction_.tolerates_overshoot()},
                  proposal.step);
  return AskTrial(line);
}

// Makes the line search's next step the query, unless it rounds to a point that has been seen.
bool SearchStep::AskTrial(LineSearch& line) {
  const Ray trials = ray();
  if (!std::isfinite(line.step())) return false;
  Vector point = trials.At(line.step());
  while (point == search_.lowest_trial.point ||
         (line.state().bracketed && point == state_.request().point)) {
    if (!line.Lengthen()) return false;
    point = trials.At(line.step());
  }
  state_.request().point = point;
  search_.line_search = line.state();
  return true;
}

// ---- The iterate and the best point.

std::optional<double> SearchStep::ShownValue(const EvaluatedPoint& at) const {
  return uses_values_ ? at.value : at.reported_value;
}

double SearchStep::NormAt(const Vector& point, const Vector& gradient) const {
  return MaxAbs(ProjectGradient(units_.box(), point, gradient));
}

void SearchStep::SetIterate(const EvaluatedPoint& iterate) {
  search_.iterate = iterate;
  // The bounds may have changed since it was evaluated, and release 0.1 kept no norm for a trial.
  search_.iterate.gradient_norm = NormAt(iterate.point, iterate.gradient);
  RecordAccepted(ShownValue(iterate), search_.iterate.gradient_norm, state_);
}

void SearchStep::Report(const EvaluatedPoint& point) {
  if (!state_.progress.gradient_norm) return;  // This objective has not been evaluated yet.
  state_.progress.value = ShownValue(point);
  state_.progress.gradient_norm = point.gradient_norm;
}

void SearchStep::ResetBest() { search_.best = WithoutGradient(search_.iterate); }

void SearchStep::AskAgainAt(const Vector& point) {
  const bool at_best =
      state_.progress.state == RunState::kStalled || state_.progress.state == RunState::kStepLimit;
  search_.iterate = WithoutGradient(at_best ? search_.best : search_.iterate);
  state_.request().point = search_.iterate.point = point;
  ResetBest();
  search_.line_search.reset();
  search_.probe.reset();
  search_.last_stuck.reset();
  search_.evidence.passes = 0;
  search_.evidence.unexplored = 0;
  ForgetValueTrend(state_);
}

}  // namespace gradus::core
