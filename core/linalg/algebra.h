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

// Applies `function` to each coordinate of vectors of equal size. The result is float64.
Vector Map(const auto& function, const Vector& first, const auto&... others) {
  Vector result = Vector::Allocate(DataType::kFloat64, first.size());
  [&, out = result.mutable_values<double>()](const auto&... wide) {
    [&](const auto... values) {
      for (size_t i = 0; i < out.size(); ++i) out[i] = function(values[i]...);
    }(wide.template values<double>()...);
  }(first.As(DataType::kFloat64), others.As(DataType::kFloat64)...);
  return result;
}

// The product and the quotient in each coordinate, in float64.
Vector Times(const Vector& a, const Vector& b);
Vector Over(const Vector& a, const Vector& b);

// The sum of the coordinates, added in the order that Dot uses.
double Sum(const Vector& x);

}  // namespace gradus::core
