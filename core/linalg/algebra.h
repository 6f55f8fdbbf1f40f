// Arithmetic on whole vectors. It is done in float64 whatever the operands are, and gives the same
// bits on every machine.
#pragma once

#include <array>
#include <functional>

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

// Calls `visit` with the elements of each vector, in float64.
decltype(auto) WithElements(const auto& visit, const auto&... vectors) {
  return [&](const auto&... wide) {
    return visit(wide.template values<double>().data()...);
  }(vectors.As(DataType::kFloat64)...);
}

// Applies `function` to each coordinate of vectors of equal size. The result is float64.
Vector Map(const auto& function, const Vector& first, const auto&... others) {
  Vector result = Vector::Allocate(DataType::kFloat64, first.size());
  const auto fill = [&, out = result.mutable_values<double>()](const auto*... values) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = function(values[i]...);
  };
  WithElements(fill, first, others...);
  return result;
}

// The sum of what Map would give, in one pass. The order of the additions is fixed, in four lanes.
double SumOf(const auto& function, const Vector& first, const auto&... others) {
  const auto add = [&, size = first.size()](const auto*... values) {
    std::array<double, 4> lanes{};
    size_t i = 0;
    for (; i + lanes.size() <= size; i += lanes.size()) {
      for (size_t k = 0; k < lanes.size(); ++k) lanes[k] += function(values[i + k]...);
    }
    for (; i < size; ++i) lanes[0] += function(values[i]...);
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
  };
  return WithElements(add, first, others...);
}

inline double Sum(const Vector& x) { return SumOf(std::identity(), x); }

// The product and the quotient in each coordinate, in float64.
Vector Times(const Vector& a, const Vector& b);
Vector Over(const Vector& a, const Vector& b);

}  // namespace gradus::core
