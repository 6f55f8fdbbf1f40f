// The diagonal matrix H₀ that L-BFGS starts its recursion from. No one shape of diagonal suits all
// problems, so it is a blend of four, each weighted by how well it has predicted the recent pairs:
//
//   1     the parameters are alike
//   e     each has a curvature of its own, which the pairs have shown
//   √e    halfway between the two
//   x²    each matters in proportion to its size, as the constants of a model do

#pragma once

#include "gradus/core/search/search_state.h"

namespace gradus::core {

// The vectors that it keeps, old and new, and those that it works with.
inline constexpr size_t kDiagonalVectors = 6;
inline constexpr size_t kShapeVectors = 5;

// Gives the diagonal of H₀ at `point`. The memory must have a shape.
Vector InitialMatrix(const Vector& point, const DirectionMemory& memory);

// Takes in a new pair, which is not yet in the memory, so that H₀y is close to s for the part of it
// that is `unexplained` by the others. Without `by_size`, the last shape is left out.
void FitInitialMatrix(const CurvaturePair& pair, const CurvaturePair& unexplained,
                      const Vector& point, bool by_size, DirectionMemory& memory);

}  // namespace gradus::core
