// The whole analysis of momentum on one quadratic, from input that has not been checked.
#pragma once

#include "gradus/core/analysis/momentum.h"
#include "gradus/core/base/error.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

inline constexpr size_t kMaxMatrixRows = 1000;
inline constexpr size_t kMaxModes = 10'000;
// This counts the points of all modes together, so that a report fits in 4 MiB.
inline constexpr size_t kMaxTrajectoryPoints = 200'000;

struct MomentumQuestion {
  std::vector<double> curvatures;
  // Whichever is unset takes its best value.
  std::optional<double> learning_rate;
  std::optional<double> momentum;
  bool nesterov = false;
  size_t trajectory_steps = 0;
  double tolerance = 1e-6;
};

struct MomentumReport {
  Tuning analysed;
  Tuning best;
  std::vector<Mode> modes;
  double max_stable_learning_rate = 0;  // It is for the momentum that was analysed.
  std::optional<uint64_t> steps_needed;
};

absl::StatusOr<MomentumReport> AnalyzeMomentum(const MomentumQuestion& question);

// The eigenvalues, ascending, of a symmetric positive definite matrix given row by row.
absl::StatusOr<std::vector<double>> CurvaturesOf(const Vector& matrix);

}  // namespace gradus::core
