// Compares a gradient with differences of the values. It needs no server.

#pragma once

#include <absl/status/statusor.h>

#include <cmath>
#include <functional>
#include <span>
#include <vector>

namespace gradus {

struct ValueAndGradient {
  double value = NAN;  // It is NaN where the objective is undefined.
  std::vector<double> gradient;
};

// An error ends the check.
using Objective = std::function<absl::StatusOr<ValueAndGradient>(std::span<const double> point)>;

struct GradientCheckOptions {
  std::vector<double> scales;   // The typical size of each parameter, or one for all, or none.
  std::vector<size_t> entries;  // The indices to check. If it is empty, all are.
  double tolerance = 1e-3;
};

struct CheckedEntry {
  size_t index = 0;
  double gradient = 0;
  double difference = NAN;  // What the values say that the entry should be.
  // Their disagreement, as a share of the larger. It is infinite if the objective is undefined on
  // one side of the point.
  double error = INFINITY;
};

struct GradientCheck {
  bool ok = false;                    // Every error is within the tolerance.
  std::vector<CheckedEntry> entries;  // The worst comes first.
  size_t evaluations = 0;
};

// It evaluates twice for each entry, and up to eight times for one that disagrees.
absl::StatusOr<GradientCheck> CheckGradient(const Objective& objective,
                                            std::span<const double> point,
                                            const GradientCheckOptions& options = {});

}  // namespace gradus
