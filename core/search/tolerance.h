// The gradient tolerance of methods that choose their own step length, when none is set.
#pragma once

#include <algorithm>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

inline constexpr std::string_view kDefaultTolerance = "default_tol";

// 1e-6, or less if the first gradient is small: an objective in small units is not converged at its
// start. Only the first call has an effect.
inline void FixDefaultTolerance(Change& change, double first_gradient_norm) {
  if (change.scalars.Find(kDefaultTolerance) != nullptr) return;
  change.scalars.Set(kDefaultTolerance, std::min(1e-6, 1e-3 * first_gradient_norm));
}

inline double GradientTolerance(const StopRules& rules, const Change& change) {
  return rules.gradient_tolerance.value_or(change.scalars[kDefaultTolerance]);
}

inline StopRules WithDefaultTolerance(StopRules rules, const Change& change) {
  rules.gradient_tolerance = GradientTolerance(rules, change);
  return rules;
}

}  // namespace gradus::core
