#include "gradus/core/search/probe.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {
namespace {

// δ as a share of each parameter's reach. The first is several units of float32's last place, since
// an objective may round its argument to that.
double ShareOfReach(DataType type) { return type == DataType::kFloat64 ? 1e-6 : 1e-4; }

// One sample of noise may be a small one, so the allowance is this many times what was seen.
constexpr double kNoiseMargin = 4;

// An evaluation is odd if it departs from the other two by this many times their own disagreement.
constexpr double kOddness = 30;

// If the gradient bends by this share of its change, and that moves the value by this share of its
// range, then δ is too long for the objective to be a quadratic, and the probes show nothing.
constexpr double kCoarseBend = 1e-4;

// A gradient is wrong if it mispredicts the change in value by this share.
constexpr double kWrongShare = 0.2;

// A gradient that keeps its value to this share at all three points is not noise.
constexpr double kSteady = 1e-3;
// One that keeps it to this share is still a guide.
constexpr double kClear = 0.2;

double Spread(double g, double near, double far) {
  return std::max(std::abs(near - g), std::abs(far - g));
}

// The change in value from `a` to `b` by the trapezoid rule, which is exact for a quadratic.
double PredictedChange(const EvaluatedPoint& a, const EvaluatedPoint& b) {
  return Dot(Plus(a.gradient, 1, b.gradient), Plus(b.point, -1, a.point)) / 2;
}

}  // namespace

Vector ProbeMove(const EvaluatedPoint& at, const Vector& reach) {
  const double share = ShareOfReach(at.point.type());
  return Map([=](double g, double way) { return (g > 0 ? -share : share) * way; }, at.gradient,
             reach);
}

ProbeFindings ReadProbes(const EvaluatedPoint& at, const EvaluatedPoint& nearer,
                         const EvaluatedPoint& further, const Vector& reach, double known_noise,
                         double range) {
  const auto slope = [&](const Vector& gradient) { return MaxAbs(Times(gradient, reach)); };
  const Vector far_change = Plus(further.gradient, -1, nearer.gradient);
  const Vector bends = Plus(far_change, -1, Plus(nearer.gradient, -1, at.gradient));
  const double bend = slope(bends);
  const auto if_steady = [](double g, double near, double far) {
    return Spread(g, near, far) < kSteady * std::abs(g) ? g : 0;
  };
  ProbeFindings found{
      .slope_change = slope(far_change),
      .steady_gradient = Map(if_steady, at.gradient, nearer.gradient, further.gradient)};
  const auto if_clear = [](double g, double near, double far) {
    return Spread(g, near, far) < kClear * std::abs(g) ? g : 0;
  };
  found.is_clear =
      slope(Map(if_clear, at.gradient, nearer.gradient, further.gradient)) == slope(at.gradient);
  found.is_flat = further.value == at.value && further.gradient == at.gradient;
  found.odd_gradient = bend > kOddness * found.slope_change;
  const double bend_in_value = std::abs(Dot(bends, Plus(nearer.point, -1, at.point)));
  if (!found.odd_gradient && bend > kCoarseBend * found.slope_change &&
      bend_in_value > kCoarseBend * range)
    return {.steady_gradient = found.steady_gradient};
  if (!found.odd_gradient) found.slope_noise = bend;
  if (std::isinf(known_noise)) return found;

  const double near_predicted = PredictedChange(at, nearer);
  const double far_predicted = PredictedChange(nearer, further);
  const double near_error = nearer.value - at.value - near_predicted;
  const double far_error = further.value - nearer.value - far_predicted;
  found.odd_value = std::abs(near_error) >
                    kOddness * (std::abs(far_error) + std::abs(far_predicted) + known_noise);
  if (found.odd_gradient || found.odd_value) return found;
  // A wrong gradient makes the same error twice, and noise does not.
  found.value_noise = kNoiseMargin * std::abs(near_error - far_error);
  found.wrong_gradient =
      further.value != at.value &&
      std::abs(near_error + far_error) > kWrongShare * std::abs(near_predicted + far_predicted) +
                                             kNoiseMargin * (found.value_noise + known_noise);
  return found;
}

}  // namespace gradus::core
