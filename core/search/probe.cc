#include "gradus/core/search/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {
namespace {

constexpr double kWidening = 5;
constexpr double kWidestShare = 2e-2;

// δ as a share of each parameter's reach. The first is several units of float32's last place, since
// an objective may round its argument to that.
double ShareOfReach(DataType type, uint32_t widenings) {
  double share = type == DataType::kFloat64 ? 1e-6 : 1e-4;
  while (widenings-- > 0) share *= kWidening;
  return share;
}

// One sample of noise may be a small one, so the allowance is this many times what was seen.
constexpr double kNoiseMargin = 4;

// An evaluation is odd if it departs from the other two by this many times their own disagreement.
constexpr double kOddness = 30;

// If the gradient bends by this share of its change, and that moves the value by this share of its
// range, then δ is too long for the objective to be a quadratic, and the probes show nothing.
constexpr double kCoarseBend = 1e-4;

// Several kinks look like noise in the gradient, but the values bear them out to the first share.
// The gradient bends by the others of the value and of its own peak, which is too much for
// rounding.
constexpr double kBorneOut = 0.6;
constexpr double kKinkOfValue = 0.1;
constexpr double kKinkOfPeak = 1e-3;

// A gradient is wrong if it mispredicts the change in value by this share.
constexpr double kWrongShare = 0.2;

// A gradient that keeps its value to this share at all three points is not noise.
constexpr double kSteady = 1e-2;

// One that keeps it to this share is still a guide.
constexpr double kClear = 0.2;
// One that keeps it to this share over an exploring move has not come near its minimum.
constexpr double kUnmoved = 0.5;

// Gives the entries of the gradient that both probes change by less than `share`, and zeros.
Vector KeptTo(double share, const EvaluatedPoint& at, const EvaluatedPoint& nearer,
              const EvaluatedPoint& further) {
  return Map(
      [=](double g, double near, double far) {
        return std::max(std::abs(near - g), std::abs(far - g)) < share * std::abs(g) ? g : 0;
      },
      at.gradient, nearer.gradient, further.gradient);
}

// The rounding error of a value that looks as if it was computed in float32, or else zero.
double Float32Error(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const bool fits = std::abs(value) <= kLargest && static_cast<float>(value) == value;
  return fits ? std::numeric_limits<float>::epsilon() * std::abs(value) : 0;
}

// The change in value from `a` to `b` by the trapezoid rule, which is exact for a quadratic.
double PredictedChange(const EvaluatedPoint& a, const EvaluatedPoint& b) {
  return Dot(Plus(a.gradient, 1, b.gradient), Plus(b.point, -1, a.point)) / 2;
}

}  // namespace

bool CanWidenProbe(DataType type, uint32_t widenings) {
  return ShareOfReach(type, widenings + 1) <= kWidestShare;
}

bool OnOneStep(const EvaluatedPoint& a, const EvaluatedPoint& b) {
  return a.value == b.value && a.reported_value == b.reported_value && a.gradient == b.gradient;
}

bool AreFarApart(const EvaluatedPoint& a, const EvaluatedPoint& b, const Vector& sizes) {
  return kWidening * MaxAbs(Over(Plus(a.point, -1, b.point), sizes)) >
         ShareOfReach(a.point.type(), 0);
}

Vector UnmovedGradient(const EvaluatedPoint& at, const EvaluatedPoint& trial) {
  return Map(
      [](double g, double moved, double move) {
        return move != 0 && std::abs(moved - g) < kUnmoved * std::abs(g) ? g : 0;
      },
      at.gradient, trial.gradient, Plus(trial.point, -1, at.point));
}

Vector ProbeMove(const EvaluatedPoint& at, const Vector& reach, uint32_t widenings) {
  const double share = ShareOfReach(at.point.type(), widenings);
  return Map([=](double g, double way) { return (g > 0 ? -share : share) * way; }, at.gradient,
             reach);
}

ProbeFindings ReadProbes(const EvaluatedPoint& at, const EvaluatedPoint& nearer,
                         const EvaluatedPoint& further, const Vector& reach,
                         const Evidence& evidence, double known_noise, double range) {
  const auto slope = [&](const Vector& gradient) { return MaxAbs(Times(gradient, reach)); };
  const Vector far_change = Plus(further.gradient, -1, nearer.gradient);
  const Vector bends = Plus(far_change, -1, Plus(nearer.gradient, -1, at.gradient));
  const double bend = slope(bends);
  ProbeFindings found{.slope_change = slope(far_change),
                      .steady_gradient = KeptTo(kSteady, at, nearer, further),
                      .is_clear = slope(KeptTo(kClear, at, nearer, further)) == slope(at.gradient)};
  const double near_rise = nearer.value - at.value;
  const double far_rise = further.value - nearer.value;
  const double near_predicted = PredictedChange(at, nearer);
  const double far_predicted = PredictedChange(nearer, further);
  const double rise = near_rise + far_rise;
  const double predicted = near_predicted + far_predicted;
  if (evidence.probe_widenings > 0) {
    // δ is a few steps long, so what it changes is about the noise.
    found.slope_noise = std::max(bend, found.slope_change);
    found.step_in_value = std::max(std::abs(near_rise), std::abs(rise));
    found.unchanged_gradient = KeptTo(std::numeric_limits<double>::epsilon(), at, nearer, further);
    found.wrong_gradient = std::min(near_rise, far_rise) > kWrongShare * -predicted &&
                           slope(found.steady_gradient) == slope(at.gradient);
    return found;
  }
  const bool is_among_kinks = std::abs(rise - predicted) < kBorneOut * predicted &&
                              kOddness * rise < std::abs(at.value) &&
                              bend > std::max(kKinkOfValue * std::abs(at.value),
                                              kKinkOfPeak * slope(evidence.peak_gradient));
  // Where there is noise, two probes may agree by chance, though hardly as well as beside a kink.
  const bool may_be_noise = bend < kOddness * evidence.slope_noise;
  found.odd_gradient =
      is_among_kinks || bend > (may_be_noise ? kOddness * kOddness : kOddness) * found.slope_change;
  const double bend_in_value = std::abs(Dot(bends, Plus(nearer.point, -1, at.point)));
  if (!found.odd_gradient && bend > kCoarseBend * found.slope_change &&
      bend_in_value > kCoarseBend * range)
    return {.steady_gradient = found.steady_gradient};
  if (!found.odd_gradient) found.slope_noise = bend;
  if (std::isinf(known_noise)) return found;
  known_noise = std::max(known_noise, kNoiseMargin * Float32Error(further.value));

  const double near_error = near_rise - near_predicted;
  const double far_error = far_rise - far_predicted;
  found.odd_value = std::abs(near_error) >
                    kOddness * (std::abs(far_error) + std::abs(far_predicted) + known_noise);
  if (found.odd_gradient || found.odd_value) return found;
  // A wrong gradient makes the same error twice, and noise does not.
  found.value_noise = kNoiseMargin * std::abs(near_error - far_error);
  found.wrong_gradient = rise != 0 && std::abs(rise - predicted) >
                                          kWrongShare * std::abs(predicted) +
                                              kNoiseMargin * (found.value_noise + known_noise);
  return found;
}

}  // namespace gradus::core
