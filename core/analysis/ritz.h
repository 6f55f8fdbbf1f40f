#pragma once

#include <optional>
#include <span>

#include "gradus/core/analysis/momentum.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

// What a few consecutive evaluations show of the curvature.
struct WindowEstimate {
  // The greatest |y|/|s|. Some curvature is at least this, whatever else the window shows.
  double steepest_secant = 0;
  // The gradients are linear in the points, to rounding.
  bool quadratic = false;
  // It is unset if no symmetric positive matrix explains the gradients: they are noisy, or the
  // objective is far from a convex quadratic over these steps.
  std::optional<Spectrum> spectrum;
};

// Rayleigh-Ritz on the secant pairs s = x⁺ − x, y = g⁺ − g. On a quadratic y = As, so the pairs
// give A on the span of the steps, and its eigenvalues there lie within its true spectrum.
WindowEstimate EstimateWindow(std::span<const Vector> points, std::span<const Vector> gradients);

}  // namespace gradus::core
