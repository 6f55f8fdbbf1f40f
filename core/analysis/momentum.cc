#include "gradus/core/analysis/momentum.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace gradus::core {
namespace {

bool Near(double a, double b) { return std::abs(a - b) <= 1e-9 * b; }

// The matrix that takes a mode's velocity and position, (u, w), from one step to the next.
Eigen::Matrix2d StepMatrix(const Dynamics& dynamics, double curvature) {
  const double a = dynamics.learning_rate * curvature;
  const double kept = dynamics.momentum * (dynamics.nesterov ? 1 - a : 1);
  return Eigen::Matrix2d{{kept, a}, {-kept, 1 - a}};
}

// The roots are complex for αλ between `from` and `to`, and their discriminant is
// scale·(a − from)(a − to). In this form it keeps its digits where the roots are close.
struct RippleBand {
  double from;
  double to;
  double scale;
};

RippleBand Ripples(const Dynamics& dynamics) {
  const double mu = dynamics.momentum;
  if (dynamics.nesterov) return {std::pow((1 - mu) / (1 + mu), 2), 1, (1 + mu) * (1 + mu)};
  return {std::pow(1 - std::sqrt(mu), 2), std::pow(1 + std::sqrt(mu), 2), 1};
}

// Where a function that falls and then rises is least.
double Least(double low, double high, auto function) {
  for (int i = 0; i < 200; ++i) {
    const double third = (high - low) / 3;
    if (function(low + third) <= function(high - third)) {
      high -= third;
    } else {
      low += third;
    }
  }
  return low;
}

std::array<std::complex<double>, 2> Roots(const Dynamics& dynamics, double curvature,
                                          bool repeated) {
  const double a = dynamics.learning_rate * curvature;
  const RippleBand band = Ripples(dynamics);
  const double half_trace = StepMatrix(dynamics, curvature).trace() / 2;
  const std::complex<double> discriminant =
      repeated ? 0 : band.scale * (a - band.from) * (a - band.to);
  return {half_trace - std::sqrt(discriminant) / 2.0, half_trace + std::sqrt(discriminant) / 2.0};
}

double LargerModulus(const std::array<std::complex<double>, 2>& roots) {
  return std::max(std::abs(roots[0]), std::abs(roots[1]));
}

// w after `steps` from w = 1 at rest. Repeated squaring needs no case for close roots.
double PositionAfter(Eigen::Matrix2d matrix, uint64_t steps) {
  Eigen::Vector2d state(0, 1);
  for (; steps > 0; steps /= 2, matrix *= matrix) {
    if (steps % 2 == 1) state = matrix * state;
  }
  return state[1];
}

// A step from which the mode is sure to stay within `tolerance`, and not much past the first such.
std::optional<uint64_t> SafeStep(const Dynamics& dynamics, double curvature, double tolerance) {
  const Mode mode = AnalyzeMode(dynamics, curvature);
  if (mode.regime >= Regime::kMarginal) return std::nullopt;
  const Eigen::Matrix2d matrix = StepMatrix(dynamics, curvature);
  const auto envelope = [&](uint64_t step) {
    if (mode.regime != Regime::kRipples) {
      return std::max(std::abs(PositionAfter(matrix, step)),
                      std::abs(PositionAfter(matrix, step + 1)));
    }
    // wₜ = rᵗ (cos tθ + k sin tθ / sin θ), and |sin tθ / sin θ| is at most t.
    const auto t = static_cast<double>(step);
    const double k = std::abs(matrix(1, 1) - mode.roots[1].real()) / mode.rate;
    const double sine = mode.roots[1].imag() / mode.rate;
    return std::pow(mode.rate, t) * std::min(1 + k * t, std::hypot(1, k / sine));
  };
  uint64_t outside = 0;
  uint64_t inside = 1;
  for (; !(envelope(inside) <= tolerance); inside *= 2) {
    if (inside > UINT64_MAX / 4) return std::nullopt;
    outside = inside;
  }
  while (inside - outside > 1) {
    const uint64_t middle = outside + (inside - outside) / 2;
    (envelope(middle) <= tolerance ? inside : outside) = middle;
  }
  return inside;
}

}  // namespace

Mode AnalyzeMode(const Dynamics& dynamics, double curvature, size_t trajectory_steps) {
  const double a = dynamics.learning_rate * curvature;
  const RippleBand band = Ripples(dynamics);
  const bool repeated = Near(a, band.from) || Near(a, band.to);
  const double limit = MaxStableLearningRate(dynamics, 1);

  Mode mode{.curvature = curvature, .roots = Roots(dynamics, curvature, repeated)};
  mode.rate = LargerModulus(mode.roots);
  const bool ripples = mode.roots[1].imag() != 0;
  if (repeated || ripples) mode.damping = repeated ? Damping::kCritical : Damping::kUnder;
  if (Near(a, 1) && (dynamics.nesterov || dynamics.momentum == 0)) {
    mode.regime = Regime::kOneStep;
  } else if (a >= limit || (Near(a, limit) && !repeated && !ripples)) {
    // Repeated or complex roots have the modulus √μ, so they are never marginal.
    mode.regime = Near(a, limit) ? Regime::kMarginal : Regime::kDivergent;
  } else if (ripples) {
    mode.regime = Regime::kRipples;
  } else {
    mode.regime = a < 1 ? Regime::kMonotone : Regime::kAlternating;
  }
  const double root = std::sqrt(a);
  mode.critical_momentum =
      dynamics.nesterov ? std::max(0.0, (1 - root) / (1 + root)) : (1 - root) * (1 - root);

  const Eigen::Matrix2d matrix = StepMatrix(dynamics, curvature);
  Eigen::Vector2d state(0, 1);
  for (size_t step = 0; trajectory_steps > 0 && step <= trajectory_steps; ++step) {
    mode.velocity.push_back(state[0]);
    mode.position.push_back(state[1]);
    state = matrix * state;
  }
  return mode;
}

double OverallRate(const Dynamics& dynamics, Spectrum spectrum) {
  return std::max(AnalyzeMode(dynamics, spectrum.flattest).rate,
                  AnalyzeMode(dynamics, spectrum.stiffest).rate);
}

double MaxStableLearningRate(const Dynamics& dynamics, double stiffest) {
  const double mu = dynamics.momentum;
  return 2 * (1 + mu) / (dynamics.nesterov ? 1 + 2 * mu : 1) / stiffest;
}

Tuning BestTuning(Spectrum spectrum, bool nesterov, std::optional<double> learning_rate,
                  std::optional<double> momentum) {
  const auto [flat, stiff] = spectrum;
  if (!learning_rate && !momentum) {
    if (nesterov) {
      const double k = std::sqrt(3 * (stiff / flat) + 1);
      return {4 / (3 * stiff + flat), (k - 2) / (k + 2), 1 - 2 / k};
    }
    const double sum = std::sqrt(stiff) + std::sqrt(flat);
    const double q = (std::sqrt(stiff) - std::sqrt(flat)) / sum;
    return {4 / (sum * sum), q * q, q};
  }
  Dynamics best{learning_rate.value_or(0), momentum.value_or(0), nesterov};
  const auto rate_with = [&](double& setting) {
    return [&](double value) {
      setting = value;
      return std::max(LargerModulus(Roots(best, spectrum.flattest, false)),
                      LargerModulus(Roots(best, spectrum.stiffest, false)));
    };
  };
  if (!momentum) best.momentum = Least(0, 1, rate_with(best.momentum));
  if (!learning_rate) {
    // Heavy ball is quickest where the two ends have opposite traces.
    best.learning_rate =
        nesterov ? Least(0, MaxStableLearningRate(best, stiff), rate_with(best.learning_rate))
                 : 2 * (1 + best.momentum) / (flat + stiff);
  }
  return {best.learning_rate, best.momentum, OverallRate(best, spectrum)};
}

std::optional<uint64_t> StepsNeeded(const Dynamics& dynamics, std::span<const double> curvatures,
                                    double tolerance) {
  std::vector<std::pair<uint64_t, double>> slowest_first;
  for (const double curvature : curvatures) {
    const std::optional<uint64_t> safe = SafeStep(dynamics, curvature, tolerance);
    if (!safe) return std::nullopt;
    slowest_first.emplace_back(*safe, curvature);
  }
  std::ranges::sort(slowest_first, std::greater());
  // A ripple may be near a zero when its envelope comes inside, so walk back to the last step that
  // is outside. Should that take too long, what is left is an upper bound.
  int effort = 1'000'000;
  uint64_t needed = 1;
  for (auto [step, curvature] : slowest_first) {
    const Eigen::Matrix2d matrix = StepMatrix(dynamics, curvature);
    while (step > needed && effort-- > 0 && std::abs(PositionAfter(matrix, step - 1)) <= tolerance)
      --step;
    needed = std::max(needed, step);
  }
  return needed;
}

}  // namespace gradus::core
