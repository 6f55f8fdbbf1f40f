// Momentum on a quadratic. Along an eigenvector with curvature λ, and with a = αλ, the error w and
// the velocity u move on their own:
//
//   heavy ball:  u ← μu + aw          ;  w ← w − u
//   Nesterov:    u ← μu + a(w − μu)   ;  w ← w − u
//
// Gradient descent is either, with μ = 0.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace gradus::core {

enum class Regime : uint8_t { kOneStep, kMonotone, kRipples, kAlternating, kMarginal, kDivergent };
enum class Damping : uint8_t { kUnder, kCritical, kOver };

// The rate is above 0, and the momentum in [0, 1).
struct Dynamics {
  double learning_rate = 0;
  double momentum = 0;
  bool nesterov = false;
};

struct Mode {
  double curvature = 0;
  std::array<std::complex<double>, 2> roots;
  double rate = 0;  // The larger modulus: what each step multiplies the error by, in the long run.
  Regime regime = Regime::kMonotone;
  Damping damping = Damping::kOver;
  double critical_momentum = 0;  // This momentum is the quickest for the mode, at this rate.
  // If a trajectory was asked for, these follow the mode from w = 1 at rest.
  std::vector<double> position;
  std::vector<double> velocity;
};

struct Tuning {
  double learning_rate = 0;
  double momentum = 0;
  double rate = 0;
};

// The least and the greatest curvature, both above 0.
struct Spectrum {
  double flattest = 0;
  double stiffest = 0;
};

// A mode within a relative 1e-9 of a boundary between regimes counts as being on it.
Mode AnalyzeMode(const Dynamics& dynamics, double curvature, size_t trajectory_steps = 0);

// Gives the rate of the slowest mode, which is at one end of the spectrum.
double OverallRate(const Dynamics& dynamics, Spectrum spectrum);

double MaxStableLearningRate(const Dynamics& dynamics, double stiffest);

// Gives the quickest learning rate and momentum, keeping whichever of the two is given.
Tuning BestTuning(Spectrum spectrum, bool nesterov, std::optional<double> learning_rate = {},
                  std::optional<double> momentum = {});

// Gives the step from which every mode stays within `tolerance` of its start, in (0, 1). It counts
// the growth that can come first. It gives nothing if some mode does not converge.
std::optional<uint64_t> StepsNeeded(const Dynamics& dynamics, std::span<const double> curvatures,
                                    double tolerance);

}  // namespace gradus::core
