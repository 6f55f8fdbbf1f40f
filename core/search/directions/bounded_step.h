// The step of a quasi-Newton method inside a box.

#pragma once

#include <absl/functional/function_ref.h>

#include "gradus/core/settings/bounds.h"

namespace gradus::core {

// The most parameters that one step takes to a bound with regard for the others. Each costs a
// product with H and a float64 vector. Any more are cut off at their bounds.
inline constexpr size_t kMostBends = 8;

// Gives a move inside `room` that lowers the model g·d + ½ d·H⁻¹d. It heads for the model's
// minimum, and whenever a parameter meets its bound, it leaves that one there and heads for the
// minimum over the others. `times_h` multiplies by H, and gives a float64 vector that is not
// shared.
Vector BoundedStep(const Vector& gradient, const Box& room,
                   absl::FunctionRef<Vector(const Vector&)> times_h);

}  // namespace gradus::core
