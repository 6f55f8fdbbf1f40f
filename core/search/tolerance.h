// The gradient tolerance of methods that choose their own step length, when none is set.
#pragma once

#include <algorithm>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

inline constexpr std::string_view kFirstNorm = "first_norm";

// Keeps the first max|g| that is not zero: a start that bounds hold in place says nothing of scale.
inline void NoteFirstNorm(Change& change, double norm) {
  if (change.scalars[kFirstNorm] == 0) change.scalars.Set(kFirstNorm, norm);
}

// 1e-6, or less if the first gradient is small: an objective in small units is not converged at its
// start.
inline double GradientTolerance(const StopRules& rules, const Change& change) {
  return rules.gradient_tolerance.value_or(std::min(1e-6, 1e-3 * change.scalars[kFirstNorm]));
}

inline StopRules WithDefaultTolerance(StopRules rules, const Change& change) {
  rules.gradient_tolerance = GradientTolerance(rules, change);
  return rules;
}

}  // namespace gradus::core
