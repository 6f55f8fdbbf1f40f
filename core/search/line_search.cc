#include "gradus/core/search/line_search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace gradus::core {
namespace {

// c₁, and the usual c₂ of quasi-Newton methods (Nocedal and Wright, Numerical Optimization, 3.1).
constexpr double kSufficientDecrease = 1e-4;
constexpr double kLooseWolfeC2 = 0.9;

// Twice the 20 samples that SciPy's L-BFGS-B allows one search.
constexpr uint32_t kMostSamples = 40;

// Before there is a bracket, a step may advance by this many times the advance before it. With a
// model of the minimum, the factor only guards against a wild fit. On CUTEst these need 2% fewer
// evaluations than 4, which is Moré and Thuente's (1994), and 20.
constexpr double kBlindGrowth = 10;
constexpr double kModelledGrowth = 100;

// A smooth function contradicts its slopes only across a bump, which a few samples get inside.
// Noise and a wrong gradient contradict them at every scale.
constexpr uint32_t kMostContradictions = 4;
// So does a slope that stays the same, to this share, however near the samples come to `low`.
constexpr double kSameSlope = 1e-3;

// Below this power, the function between two samples is taken for a V rather than a parabola.
constexpr double kPowerOfCorner = 1.05;

// If two samples have not shrunk the bracket to this share, the search bisects (Moré and Thuente).
constexpr double kRequiredShrink = 0.66;

// An interpolated step stays between these shares of the bracket, so that it is a new point. The
// near limit is tiny because a first step can be too long by many orders of magnitude.
constexpr double kNearestShare = 1e-6;
constexpr double kFurthestShare = 0.99;
constexpr double kNearestShareByValues = 0.1;

// With values alone, a step is too short if it gains this share of what the slope promises, which
// must be this many times the noise. On CUTEst that saves 4% of the calls.
constexpr double kGainOfShortStep = 0.8;
constexpr double kClearOfNoiseByValues = 1e4;
constexpr double kGrowthIfConcave = 4;

// A bracket that is narrower than this share of its step has nothing more to give.
constexpr double kNarrowestBracket = 1e-10;

// base^exponent for an exponent in [0, 1), to three figures. Square roots round the same way
// everywhere, which pow does not.
double RoughPower(double base, double exponent) {
  double power = 1;
  for (int digit = 0; digit < 12; ++digit) {
    base = std::sqrt(base);
    exponent *= 2;
    if (exponent >= 1) {
      power *= base;
      exponent -= 1;
    }
  }
  return power;
}

// By how much the value rises from `a` to `b` beyond what either of their slopes would give. It is
// below zero if the value falls beyond that, and zero for a convex or a concave function.
double Excess(const LineSample& a, const LineSample& b) {
  const double width = b.step - a.step;
  const auto [least, most] = std::minmax({a.slope * width, b.slope * width});
  const double rise = b.change - a.change;
  return rise > most ? rise - most : std::min(rise - least, 0.0);
}

// The step at which the slope reaches zero, if it goes on changing as it does from `a` to `b`.
double SecantRoot(const LineSample& a, const LineSample& b) {
  return b.step + (b.step - a.step) * b.slope / (a.slope - b.slope);
}

// Where the minimum lies between `low` and `high`, as a share of the way; NaN if the samples do not
// say.
double ShareOfBracket(const LineSample& low, const LineSample& high) {
  const double width = high.step - low.step;
  // A cubic cannot follow a wall that rises faster than a cube, and creeps down it by thirds. Fit
  // the tangent at `low` plus c·tᵖ instead.
  const double rise = high.change - low.change - low.slope * width;
  const double p = (high.slope - low.slope) * width / rise;
  if (high.change > low.change && p > 3) {
    return RoughPower(low.slope / (low.slope - high.slope), 1 / (p - 1));
  }
  // The corner of a V is where the two tangents meet.
  if (high.slope * low.slope < 0 && p > 1 / kPowerOfCorner && p < kPowerOfCorner)
    return std::max(std::abs(1 - 1 / p), kNearestShare);
  return (CubicMinimum(low, high) - low.step) / width;
}

}  // namespace

double CubicMinimum(const LineSample& a, const LineSample& b) {
  const double width = b.step - a.step;
  // In t = (step − a.step) / width the derivative is s + 2qt + 3ct², scaled so that no square
  // overflows.
  const double mean = (b.change - a.change) / width;
  const double scale =
      std::copysign(std::max({std::abs(a.slope), std::abs(b.slope), std::abs(mean)}), width);
  const double s = a.slope / scale;
  const double c = s + b.slope / scale - 2 * (mean / scale);
  const double q = mean / scale - s - c;
  const double root = std::sqrt(q * q - 3 * c * s);
  // Two forms of one root; each is free of cancellation where it is used.
  const double t = q > 0 ? -s / (q + root) : (root - q) / (3 * c);
  return std::isfinite(t) ? a.step + t * width : std::numeric_limits<double>::quiet_NaN();
}

LineSearch::LineSearch(const LineSearchOptions& options, double first_step)
    : state_{.options = options,
             .low = {.slope = options.initial_slope},
             .step = std::min(first_step, options.max_step)} {}

LineSearch::Verdict LineSearch::Observe(std::optional<double> change, double slope,
                                        bool good_enough) {
  constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
  const LineSearchOptions& options = state_.options;
  ++state_.samples;
  const double predicted =
      state_.low.change + (state_.step - state_.low.step) * (state_.low.slope + slope) / 2;
  LineSample sample{.step = state_.step, .change = change.value_or(predicted), .slope = slope};
  if (!std::isfinite(sample.change) || !std::isfinite(slope))
    sample = {state_.step, kUndefined, kUndefined};
  if (std::abs(sample.change - predicted) <= options.noise) sample.change = predicted;

  const bool decreased = sample.change <= kSufficientDecrease * state_.step * options.initial_slope;
  if (!decreased || sample.change > state_.low.change) {
    const bool rises_against_slopes =
        Excess(state_.low, sample) > 0 && sample.slope * state_.low.slope > 0;
    const bool slope_jumps =
        state_.bracketed && std::abs(slope - state_.high.slope) < kSameSlope * std::abs(slope);
    if (rises_against_slopes || slope_jumps) ++state_.contradictions;
    state_.high = sample;
    state_.bracketed = true;
    state_.step = Interpolate();
    return Verdict::kHigher;
  }
  const LineSample previous = std::exchange(state_.low, sample);
  const double slope_left = options.weak ? -slope : std::abs(slope);
  if (good_enough || slope_left <= options.wolfe_c2 * -options.initial_slope ||
      (slope < 0 && state_.step >= options.max_step)) {
    return Verdict::kAccept;
  }
  if ((slope > 0) == (sample.step > previous.step)) {  // It has passed the minimum.
    state_.high = previous;
    state_.bracketed = true;
  }
  state_.step = state_.bracketed ? Interpolate() : Extrapolate(previous);
  return Verdict::kLower;
}

bool LineSearch::IsTooHigh(double change) const {
  const LineSearchOptions& options = state_.options;
  const double highest =
      std::min(kSufficientDecrease * state_.step * options.initial_slope, state_.low.change);
  const double promised = std::abs((state_.step - state_.low.step) * state_.low.slope);
  return change > highest && std::max(change - highest, promised) > 2 * options.noise;
}

// Gives the minimum of the parabola through `low` and the sample, if that is much further on.
std::optional<double> LineSearch::LongerStep(double change) const {
  const double width = state_.step - state_.low.step;
  const double promised = -width * state_.low.slope;
  const double gain = (state_.low.change - change) / promised;
  if (state_.bracketed || state_.step >= state_.options.max_step ||
      state_.samples >= kMostSamples / 4 ||
      !(promised > kClearOfNoiseByValues * state_.options.noise && gain > kGainOfShortStep))
    return std::nullopt;
  const double growth = gain < 1 ? std::min(0.5 / (1 - gain), kBlindGrowth) : kGrowthIfConcave;
  return std::min(state_.low.step + growth * width, state_.options.max_step);
}

// The slope is taken from the parabola through `low`. A wall that rises faster than that would put
// its minimum far too near, and a short step costs a whole gradient.
void LineSearch::ObserveRejected(double change) {
  const double width = state_.step - state_.low.step;
  const std::optional<double> longer = LongerStep(change);
  ++state_.samples;
  if (longer) {
    state_.step = *longer;
    return;
  }
  state_.high = {state_.step, change, 2 * (change - state_.low.change) / width - state_.low.slope};
  state_.bracketed = true;
  const double share = (Interpolate() - state_.low.step) / width;
  state_.step = state_.low.step + std::max(share, kNearestShareByValues) * width;
}

double LineSearch::Extrapolate(const LineSample& previous) const {
  const double stride = state_.low.step - previous.step;
  double guess = CubicMinimum(previous, state_.low);
  // If the value has fallen faster than both slopes say, the cubic has a minimum just ahead at
  // every sample, and would creep.
  if (!(guess > state_.low.step) || Excess(previous, state_.low) < 0)
    guess = SecantRoot(previous, state_.low);
  const double furthest =
      state_.low.step + (guess > state_.low.step ? kModelledGrowth : kBlindGrowth) * stride;
  return std::min({guess > state_.low.step ? guess : furthest, furthest, state_.options.max_step});
}

double LineSearch::Interpolate() {
  const double width = std::abs(state_.high.step - state_.low.step);
  double share = 0.5;
  if (std::isnan(state_.high.change)) {
    // The edge of the domain could be anywhere. After two bisections, each trial is a tenth of the
    // last.
    if (state_.low.step == 0 && state_.samples > 2) share = 0.1;
  } else if (state_.older_width == 0 || width < kRequiredShrink * state_.older_width) {
    const double modelled = ShareOfBracket(state_.low, state_.high);
    if (modelled > 0 && modelled < 1) share = std::clamp(modelled, kNearestShare, kFurthestShare);
  }
  state_.older_width = std::exchange(state_.width, width);
  return state_.low.step + share * (state_.high.step - state_.low.step);
}

bool LineSearch::Lengthen() {
  if (state_.bracketed || !(state_.step > 0 && state_.step < state_.options.max_step)) return false;
  state_.step = std::min(kBlindGrowth * state_.step, state_.options.max_step);
  return true;
}

bool LineSearch::nearly_done() const {
  return state_.low.step > 0 &&
         std::abs(state_.low.slope) <= kLooseWolfeC2 * -state_.options.initial_slope;
}

bool LineSearch::exhausted() const {
  if (state_.samples >= kMostSamples || state_.contradictions >= kMostContradictions) return true;
  if (!state_.bracketed) return false;
  // The value rose at a point whose slope says it is falling, and all that the slopes promise in
  // between is lost in the noise.
  const double width = std::abs(state_.high.step - state_.low.step);
  const bool contradicted = state_.high.slope * state_.low.slope > 0 &&
                            width * std::abs(state_.low.slope) <= state_.options.noise;
  return contradicted || width <= kNarrowestBracket * state_.low.step;
}

}  // namespace gradus::core
