// The whole analysis of momentum on one quadratic, from input that has not been checked.
#pragma once

#include "gradus/core/analysis/momentum.h"
#include "gradus/core/base/error.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

inline constexpr size_t kMaxMatrixRows = 1000;
inline constexpr size_t kMaxModes = 10'000;
inline constexpr size_t kMaxTrajectoryPoints =
    200'000;  // Over all modes, so a report fits in 4 MiB.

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
  double max_stable_learning_rate = 0;  // At the momentum analysed.
  std::optional<uint64_t> steps_needed;
};

absl::StatusOr<MomentumReport> AnalyzeMomentum(const MomentumQuestion& question);

// The eigenvalues, ascending, of a symmetric positive definite matrix given row by row.
absl::StatusOr<std::vector<double>> CurvaturesOf(const Vector& matrix);

}  // namespace gradus::core
