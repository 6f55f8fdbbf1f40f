// Element-wise arithmetic for the search methods. It is done in float64 whatever the operands are;
// the one reduction that rounds is Dot.
#pragma once

#include "gradus/core/simd/dot.h"
#include "gradus/core/vector.h"

namespace gradus::core {

// a·x, in float64.
Vector Scaled(double a, const Vector& x);
// y ← y + a·x. `y` is float64, and no one else has it yet.
void AddScaled(Vector& y, double a, const Vector& x);
// y + a·x, in float64.
Vector Plus(const Vector& y, double a, const Vector& x);

double MaxAbs(const Vector& x);

}  // namespace gradus::core
