// Arithmetic on whole vectors. It is done in float64 whatever the operands are, and gives the same
// bits on every machine.
#pragma once

#include "gradus/core/linalg/vector.h"

namespace gradus::core {

// a·b, for vectors of equal size. The order of the additions is fixed: blocks of 4,096, each in 16
// lanes that fold by halves.
double Dot(const Vector& a, const Vector& b);

// a·x, in float64.
Vector Scaled(double a, const Vector& x);
// y ← y + a·x. `y` must be float64, and not yet shared.
void AddScaled(Vector& y, double a, const Vector& x);
// y + a·x, in float64.
Vector Plus(const Vector& y, double a, const Vector& x);

double MaxAbs(const Vector& x);

}  // namespace gradus::core
