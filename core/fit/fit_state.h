// What a least-squares fit remembers between two evaluations. Every vector is float64. The
// residuals and the Jacobian are as they were reported, before any weights or loss.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

struct FitPoint {
  Vector point;
  Vector residuals;

  bool operator==(const FitPoint&) const = default;
  GRADUS_FIELDS(point, residuals)
};

// A step that is being tried from the iterate.
struct FitTrial {
  Vector step;           // The linear model's. A corrected trial lies a little away from its end.
  double damping = 0;    // λ, which is 0 for a Gauss-Newton step.
  double fall_left = 0;  // What the Gauss-Newton step promises.
  uint32_t corrections = 0;  // How many corrected trials have been asked for.
  FitPoint lowest;           // The best of its evaluations, if a correction is being tried.

  bool operator==(const FitTrial&) const = default;
  GRADUS_FIELDS(step, damping, fall_left, corrections, lowest)
};

struct FitState {
  Vector start;
  FitPoint iterate;
  FitPoint anchor;    // Where the Jacobian was taken.
  Vector jacobian;    // It is laid out row by row.
  Vector metric;      // D, the largest length that each column has had.
  double radius = 0;  // The longest ‖Ds‖ that is trusted; 0 before the first step.

  // While it is unset, the query asks for the residuals or the Jacobian at the iterate.
  std::optional<FitTrial> trial;
  double last_size = 0;        // The relative size of the Gauss-Newton step at the anchor before.
  bool is_near = false;        // The Gauss-Newton step from the anchor is within the tolerance.
  bool is_deficient = false;   // The Jacobian's free columns depend on each other.
  bool had_full_rank = false;  // They have not always done so.

  uint32_t rejections = 0;   // The trials in a row that have failed.
  double mismatch = 0;       // How far the last of them was from the linear model.
  double noise = 0;          // The length of the residuals' error, if such trials have shown it.
  uint32_t quiet_steps = 0;  // The steps in a row whose promise was lost in noise.
  std::string success;       // If this is set, it says why the iterate is taken for a minimum.

  bool operator==(const FitState&) const = default;
  GRADUS_FIELDS(start, iterate, anchor, jacobian, metric, radius, trial, last_size, is_near,
                is_deficient, had_full_rank, rejections, mismatch, noise, quiet_steps, success)
};

}  // namespace gradus::core
