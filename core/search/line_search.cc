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

// Before there is a bracket, a step may advance by this many times the advance before it. Without a
// model of the minimum the factor is Moré and Thuente's (1994). With one, it only guards against a
// wild fit, and is larger so that a first step that was far too short costs few samples.
constexpr double kBlindGrowth = 4;
constexpr double kModelledGrowth = 20;

// If two samples have not shrunk the bracket to this share, the search bisects (Moré and Thuente).
constexpr double kRequiredShrink = 0.66;

// An interpolated step stays between these shares of the bracket, so that it is a new point. The
// near limit is tiny because a first step can be too long by many orders of magnitude.
constexpr double kNearestShare = 1e-6;
constexpr double kFurthestShare = 0.99;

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

LineSearch::Verdict LineSearch::Observe(double change, double slope, bool good_enough) {
  constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
  ++state_.samples;
  LineSample sample{.step = state_.step, .change = change, .slope = slope};
  if (!std::isfinite(change) || !std::isfinite(slope))
    sample = {state_.step, kUndefined, kUndefined};
  const double predicted =
      state_.low.change + (state_.step - state_.low.step) * (state_.low.slope + slope) / 2;
  if (std::abs(sample.change - predicted) <= state_.options.noise) sample.change = predicted;

  const bool decreased =
      sample.change <= kSufficientDecrease * state_.step * state_.options.initial_slope;
  if (!decreased || sample.change > state_.low.change) {
    state_.high = sample;
    state_.bracketed = true;
    state_.step = Interpolate();
    return Verdict::kHigher;
  }
  if (good_enough || std::abs(slope) <= state_.options.wolfe_c2 * -state_.options.initial_slope ||
      (slope < 0 && state_.step >= state_.options.max_step)) {
    return Verdict::kAccept;
  }
  const LineSample previous = std::exchange(state_.low, sample);
  if ((slope > 0) == (sample.step > previous.step)) {  // It has passed the minimum.
    state_.high = previous;
    state_.bracketed = true;
  }
  state_.step = state_.bracketed ? Interpolate() : Extrapolate(previous);
  return Verdict::kLower;
}

double LineSearch::Extrapolate(const LineSample& previous) const {
  const double stride = state_.low.step - previous.step;
  double guess = CubicMinimum(previous, state_.low);
  // If the cubic has no minimum ahead, the guess is where the slope would reach zero if it went on
  // rising as it has.
  if (!(guess > state_.low.step))
    guess = state_.low.step + stride * state_.low.slope / (previous.slope - state_.low.slope);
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
  if (state_.samples >= kMostSamples) return true;
  if (!state_.bracketed) return false;
  // The value rose at a point whose slope says it is falling, and all that the slopes promise in
  // between is lost in the noise.
  const double width = std::abs(state_.high.step - state_.low.step);
  const bool contradicted = state_.high.slope * state_.low.slope > 0 &&
                            width * std::abs(state_.low.slope) <= state_.options.noise;
  return contradicted || width <= kNarrowestBracket * state_.low.step;
}

}  // namespace gradus::core
