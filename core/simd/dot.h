#pragma once

#include "gradus/core/vector.h"

namespace gradus::core {

// a·b in float64, whatever the types. The order of the additions is fixed (blocks of 4,096, each in
// 16 lanes that fold by halves), so every SIMD target gives the same bits. The sizes are equal.
double Dot(const Vector& a, const Vector& b);

}  // namespace gradus::core
