#include "gradus/core/search/convergence.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

// Each is a share of how much the value varies.
struct Tolerances {
  double slope;
  double fall;        // The fall that is still predicted.
  double zero_value;  // A value that counts as zero.
  double last_slope;  // The slope of a search that can do no more.
};

Tolerances TolerancesFor(DataType type) {
  if (type == DataType::kFloat32) return {1e-4, 1e-8, 1e-11, 1e-2};
  return {1e-5, 1e-11, 1e-14, 1e-3};
}

// One iteration can meet the rule by chance, on the floor of a valley that it has only just
// reached.
constexpr uint32_t kPassesNeeded = 2;

// A far start or an offset makes the value seem to vary much more than it does near the minimum, so
// the variation is at most this many times the least curvature.
constexpr double kMostVariation = 1e4;
// Where the curvature dies away, the variation is still this share of the depth.
constexpr double kLeastVariation = 1e-8;

// For the curvature, a parameter is measured by its own magnitude down to this share of its scale.
constexpr double kLeastShareOfScale = 1e-2;

// A gain is a fall in value by the first share of the slope or the variation, or in slope to the
// second. The first grows with the patience.
constexpr double kGainInValue = 1e-7;
constexpr double kGainInSlope = 0.9;
// After a fresh start, the slope must fall to this share, since at the noise it wanders.
constexpr double kGainSinceStuck = 0.1;

// The longer a problem has taken, the longer the stretches in which the slope only wanders. A
// search may go without a gain for this many iterations, plus a quarter of those before its last
// gain.
constexpr uint64_t kLeastPatience = 10;
// Once the slope is within its tolerance, this many are enough.
constexpr uint64_t kPatienceAtMinimum = 5;
constexpr uint64_t kPatienceOfIntegral = 200;

// A gradient has responded to the search if it has fallen to this share of its peak. Those that
// have not are tried with a move of the second share of their reach.
constexpr double kResponded = 1e-4;
constexpr double kExploringShare = 1e-2;

// A search is crawling if an iteration gains under the first share of the depth, while some
// gradient is still the second share of its peak. It is checked from this iteration on, at each
// power of two.
constexpr double kCrawl = 1e-4;
constexpr double kUnchanged = 0.9;
constexpr uint64_t kFirstCheckForCrawl = 16;
// From this iteration on, it is stuck if the slope has also been no lower for half of them.
constexpr uint64_t kLongCrawl = 128;

// A slope is lost in noise if it is within this many times the noise that was measured, and has
// fallen to this share of its peak, since a gradient that is all noise says nothing.
constexpr double kWithinNoise = 2;
constexpr double kLeastFallOfSlope = 0.1;

// If the probe changes the gradient by this many times what is left of it, the minimum is nearer
// than a tenth of the probe.
constexpr double kWithinProbe = 10;

// Steps can hide the slope along a valley, and so can kinks that pass for steps. They hide nothing
// that matters if the slope is within this share of the value, or the value is within this many
// times what the steps change.
constexpr double kSlopeOnSteps = 2e-2;
constexpr double kValueOnSteps = 3;
// Nothing is known of a parameter whose whole size has never mattered this many times more than
// they do.
constexpr double kClearOfSteps = 10;

// A value that decays for ever, as a loss on separable classes does, is zero shortly before the
// square of its gradient would underflow, if it has fallen to this share.
constexpr double kVanished = 1e-130;
constexpr double kVanishedShare = 1e-30;

// A guessed scale may be this many times the move that would change the value by all of it.
constexpr double kLargestGuess = 10;
// A parameter whose gradient has fallen to this share of its peak has shown its own size.
constexpr double kArrived = 1e-2;

// A search is following an asymptote if a parameter has grown to this many times its scale, and
// a move by its own size changes the value by under the second share of the depth.
constexpr double kRunaway = 1e4;
constexpr double kFlatAtInfinity = 1e-6;

std::optional<Vector> IfAny(const Vector& move) {
  return MaxAbs(move) > 0 ? std::optional(move) : std::nullopt;
}

}  // namespace

void RecordGradient(const Vector& gradient, Evidence& evidence) {
  Vector& peak = evidence.peak_gradient;
  const Vector raised = Map([](double old, double g) { return std::max(old, std::abs(g)); },
                            peak.empty() ? gradient : peak, gradient)
                            .As(gradient.type());
  // A vector that stays the same is not logged again.
  if (raised != peak) peak = raised;
}

void RecordCurvature(const EvaluatedPoint& trial, const Units& units, SearchState& search) {
  const Vector s = Plus(trial.point, -1, search.iterate.point);
  const double length =
      SumOf([](double move, double size) { return (move / size) * (move / size); }, s,
            units.Sizes(trial.point, search.start, kLeastShareOfScale));
  const double curvature = Dot(s, Plus(trial.gradient, -1, search.iterate.gradient)) / length;
  double& least = search.evidence.least_curvature;
  if (curvature > 0 && curvature < kInfinity && (least == 0 || curvature < least))
    least = curvature;
}

Convergence::Convergence(const Spec& spec, const Units& units, SearchState& search)
    : spec_(spec),
      units_(units),
      search_(search),
      uses_values_(UsesValues(spec)),
      reach_(units.Reach(search.iterate, search.start)),
      slope_(MaxAbs(Times(search.iterate.gradient, reach_))) {}

double Convergence::value_noise() const {
  return std::max(search_.relative_noise * std::abs(search_.iterate.value),
                  search_.evidence.value_noise);
}

double Convergence::Variation() const {
  const Evidence& evidence = search_.evidence;
  const double curvature = evidence.least_curvature;
  if (!uses_values_) return std::min(evidence.fall, curvature);
  return std::min({std::abs(search_.iterate.value), std::max(evidence.fall, curvature),
                   curvature > 0 ? std::max(kMostVariation * curvature, kLeastVariation * Depth())
                                 : kInfinity});
}

double Convergence::Depth() const {
  return std::min(std::abs(search_.iterate.value), search_.evidence.fall);
}

// A start far up a wall makes every gradient large, by about the square root of its height.
double Convergence::Inflation() const {
  if (!uses_values_ || IsZero() || search_.iterate.value == 0) return 1;
  return std::sqrt(std::max(Range() / std::abs(search_.iterate.value), 1.0));
}

// With no values the fall is an integral of the gradient, which can go on for ever round a circle.
bool Convergence::TrustsFall(uint64_t iteration) const {
  return uses_values_ || iteration <= kPatienceOfIntegral + 2 * search_.evidence.last_flatter;
}

double Convergence::LeastGain() const {
  const auto iterations = static_cast<double>(search_.last_gain.iteration);
  return std::max(
      kGainInValue * (1 + iterations / double{kLeastPatience}) * std::min(slope_, Variation()),
      TolerancesFor(spec_.data_type).fall * (uses_values_ ? Depth() : 0));
}

void Convergence::RecordMove(const Vector& from, double change, uint64_t iteration) {
  const EvaluatedPoint& to = search_.iterate;
  Evidence& evidence = search_.evidence;
  evidence.fall -= change;
  RecordGradient(to.gradient, evidence);
  const Vector far_moves =
      Map([](double x, double before,
             double growth) { return growth > kRunaway ? (x - before) / x : 0; },
          to.point, from, Growth());
  if (const double share = MaxAbs(far_moves); share > kExploringShare)
    evidence.far_response = std::abs(change) / (share * share);

  Milestone& gain = search_.last_gain;
  const bool lower =
      TrustsFall(iteration) &&
      gain.value - to.value > std::max(LeastGain(), uses_values_ ? value_noise() : 0);
  const bool flatter = slope_ < kGainInSlope * gain.slope;
  if (flatter) evidence.last_flatter = iteration;
  if (lower) gain.value = to.value;
  if (flatter || gain.slope == 0) gain.slope = slope_;
  if (lower || flatter) gain.iteration = iteration;
}

bool Convergence::Matters(double fall) const {
  return fall >
         std::max(TolerancesFor(spec_.data_type).fall * Variation(), search_.evidence.value_noise);
}

bool Convergence::IsLevel() const {
  return slope_ <= TolerancesFor(spec_.data_type).slope * Variation();
}

bool Convergence::IsZero() const {
  const Tolerances tolerances = TolerancesFor(spec_.data_type);
  const Evidence& evidence = search_.evidence;
  const double value = std::abs(search_.iterate.value);
  // Down an exponential wall, the curvature and the fall so far are vastly more than the value too.
  // But there the value is not small beside the slope.
  const bool is_near =
      value <= tolerances.zero_value * std::min(evidence.least_curvature, evidence.fall) &&
      value <= tolerances.slope * slope_;
  return uses_values_ && (is_near || value <= std::min(kVanished, kVanishedShare * evidence.fall));
}

bool Convergence::IsInNoise() const {
  const Evidence& evidence = search_.evidence;
  return slope_ <= kWithinNoise * evidence.slope_noise &&
         slope_ <= kLeastFallOfSlope * MaxAbs(Times(evidence.peak_gradient, reach_));
}

bool Convergence::HasConverged(double predicted_fall, uint64_t iteration) {
  uint32_t& passes = search_.evidence.passes;
  passes = IsZero() || (IsLevel() && !Matters(predicted_fall)) ? passes + 1 : 0;
  return passes >= kPassesNeeded ||
         (IsLevel() && iteration - search_.last_gain.iteration >= kPatienceAtMinimum);
}

bool Convergence::HasStoppedGaining(uint64_t iteration) const {
  const uint64_t last = search_.last_gain.iteration;
  return iteration - last > kLeastPatience + last / 4;
}

Vector Convergence::ShrunkStart() const {
  const Evidence& evidence = search_.evidence;
  const double range = Range() / Inflation();
  if (evidence.peak_gradient.empty() || !(range > 0)) return search_.start;
  const auto shrunk = [&](double start, double x, double g, double peak) {
    const double guess = std::min(start == 0 ? 1 : std::abs(start), kLargestGuess * range / peak);
    const bool has_arrived = std::abs(g) < kArrived * peak && evidence.fall > 0;
    return has_arrived ? std::min(guess, std::max(std::abs(x), evidence.fall / peak)) : guess;
  };
  return Map(shrunk, search_.start, search_.iterate.point, search_.iterate.gradient,
             evidence.peak_gradient)
      .As(spec_.data_type);
}

bool Convergence::HasGainedSinceStuck(uint64_t iteration) const {
  if (!search_.last_stuck) return true;
  const Milestone& stuck = *search_.last_stuck;
  const double fall = stuck.value - search_.iterate.value;
  return slope_ < kGainSinceStuck * stuck.slope ||
         (TrustsFall(iteration) && Matters(fall) && fall > LeastGain() &&
          (uses_values_ || slope_ > kWithinNoise * search_.evidence.slope_noise));
}

double Convergence::LastSlope() const {
  return TolerancesFor(spec_.data_type).last_slope * Variation();
}

// Whether some gradient is too large, and the noise or the curvature of the others cannot excuse
// it.
bool Convergence::HasSteadySlope(const ProbeFindings& found) const {
  return MaxAbs(Times(found.steady_gradient, reach_)) > (is_staircase() ? 0 : LastSlope());
}

bool Convergence::MayHideFall(const ProbeFindings& found) const {
  const Evidence& evidence = search_.evidence;
  const auto if_unseen = [&](double peak, double reach) {
    return peak * reach < kClearOfSteps * evidence.slope_noise ? peak * reach : 0;
  };
  if (MaxAbs(Map(if_unseen, evidence.peak_gradient, reach_)) > 0) return true;
  const double value = uses_values_ ? std::abs(search_.iterate.value) : kInfinity;
  return slope_ >
             kSlopeOnSteps * std::min(value, std::max(evidence.fall, evidence.least_curvature)) &&
         value > kValueOnSteps * found.step_in_value;
}

bool Convergence::IsStuckAtMinimum(const ProbeFindings& found, bool last_try) const {
  const bool is_odd = found.odd_gradient || found.odd_value;
  if (is_odd) return last_try && IsLevel();
  if (IsLevel() || IsZero()) return true;
  if (is_staircase() && MayHideFall(found)) return false;
  return last_try && !HasSteadySlope(found) &&
         (IsInNoise() || kWithinProbe * slope_ <= found.slope_change ||
          (!found.wrong_gradient && slope_ <= LastSlope()));
}

bool Convergence::MissesSteps(const ProbeFindings& found) const {
  const auto if_arrived = [](double g, double peak) {
    return std::abs(g) < kArrived * peak ? g : 0;
  };
  return !found.unchanged_gradient.empty() &&
         MaxAbs(Times(Map(if_arrived, found.unchanged_gradient, search_.evidence.peak_gradient),
                      reach_)) > 0;
}

StallCause Convergence::CauseOfStall(const ProbeFindings& found) const {
  if (HasRunAway()) return StallCause::kRunaway;
  if (IsStuckAtMinimum(found, /*last_try=*/true)) return StallCause::kNoise;
  if (found.wrong_gradient) return StallCause::kWrongGradient;
  if (found.odd_gradient || found.odd_value) return StallCause::kNotSmooth;
  if (is_staircase()) return StallCause::kRounded;
  const bool is_noise = slope_ <= kWithinNoise * found.slope_noise && !HasSteadySlope(found);
  return is_noise ? StallCause::kNoise : StallCause::kNoProgress;
}

// It moves the parameters whose gradients are still above `share` of their peaks.
Vector Convergence::ExploringMove(const Vector& gradient, double share) const {
  return Map(
      [=](double g, double peak, double reach) {
        return std::abs(g) > share * peak ? -std::copysign(kExploringShare * reach, g) : 0;
      },
      gradient, search_.evidence.peak_gradient, reach_);
}

std::optional<Vector> Convergence::MoveOfSteady(const Vector& steady_gradient) const {
  return steady_gradient.empty() ? std::nullopt : IfAny(ExploringMove(steady_gradient, 0));
}

std::pair<Vector, uint64_t> Convergence::UnexploredMove(const Vector& steady_gradient) const {
  const std::optional<Vector> steady = MoveOfSteady(steady_gradient);
  const Vector move =
      steady ? *steady : ExploringMove(search_.iterate.gradient, kResponded / Inflation());
  return {move, move.size() - std::ranges::count(move.values<double>(), 0.0)};
}

bool Convergence::IsCrawling(double fall, uint64_t iteration) const {
  return iteration >= kFirstCheckForCrawl && std::has_single_bit(iteration) &&
         fall < kCrawl * Depth();
}

bool Convergence::HasLongCrawled(uint64_t iteration) const {
  return iteration >= kLongCrawl && search_.evidence.last_flatter < iteration / 2;
}

std::optional<Vector> Convergence::MoveOutOfCrawl() const {
  return IfAny(ExploringMove(search_.iterate.gradient, kUnchanged));
}

Vector Convergence::Growth() const {
  return Over(reach_, units_.Sizes(search_.start, search_.start));
}

bool Convergence::HasRunAway() const {
  return uses_values_ && !IsZero() &&
         search_.evidence.far_response.value_or(kInfinity) < kFlatAtInfinity * Depth() &&
         MaxAbs(Growth()) > kRunaway;
}

std::string Convergence::NameOfLargest(const Vector& vector) const {
  const std::span values = vector.values<double>();
  const auto index =
      std::ranges::max_element(values, {}, [](double entry) { return std::abs(entry); }) -
      values.begin();
  return NameOf(spec_, index);
}

std::string Convergence::ExplainSuccess() const {
  if (slope_ == 0) return "the gradient is zero for every parameter that is free to move";
  if (IsZero()) return "the value is zero, within the default tolerance";
  if (IsLevel()) return "the gradient is within the default tolerance for every parameter";
  return fmt::format(
      "this is a minimum as nearly as rounding or noise in the objective allows; max|g| is {:.3g}",
      search_.iterate.gradient_norm);
}

std::string Convergence::Explain(StallCause cause) const {
  const std::string loosen =
      fmt::format("If max|g| = {:.3g} is small enough, {} stop.gradient_tolerance",
                  search_.best.gradient_norm, spec_.stop.gradient_tolerance ? "loosen" : "set");
  switch (cause) {
    case StallCause::kWrongGradient:
      return "the value does not change as the gradient says it should, so the gradient may be "
             "wrong: check it with gradus.check_gradient or `gradus check`. " +
             loosen;
    case StallCause::kNotSmooth:
      return "the gradient jumps at this point, so the objective is not smooth here, and this may "
             "or may not be a minimum: smooth the objective or keep more digits, set scales if the "
             "parameters differ in size, and check the gradient. " +
             loosen;
    case StallCause::kUndefined:
      return "the objective is undefined at every trial beyond this point, however near; if its "
             "domain ends here, set bounds";
    case StallCause::kUnbounded:
      return "the value keeps falling however far the search goes: the objective may have no "
             "minimum; check its sign, or set bounds";
    case StallCause::kRunaway:
      return fmt::format(
          "{} has grown to {:.1g} times its scale, and the value has levelled off: the minimum may "
          "lie at infinity. Set bounds, or start elsewhere; or set scales, if it is meant to be so "
          "large",
          NameOfLargest(Growth()), MaxAbs(Growth()));
    case StallCause::kNoDirection:
      return "no step from here can be represented: set scales, or loosen max_move. " + loosen;
    case StallCause::kNoise:
      return "neither the value nor the gradient falls any more, because of rounding or noise. " +
             loosen;
    case StallCause::kRounded:
      return "the objective gives the same answer at nearby points, and its rounding may hide a "
             "way down. The problem may be "
             "badly scaled: set scales to the typical size of each parameter, keep more digits, "
             "and check the gradient. " +
             loosen;
    case StallCause::kNoProgress:
      break;
  }
  return fmt::format(
      "the value has stopped falling, though the gradient of {} is not small. The problem may be "
      "badly scaled: set scales to the typical size of each parameter, and check the gradient. {}",
      NameOfLargest(Times(search_.iterate.gradient, reach_)), loosen);
}

}  // namespace gradus::core
