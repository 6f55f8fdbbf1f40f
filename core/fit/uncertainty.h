// How well the data determine the parameters of a fit.
//
//   covariance = s² (JᵀW²J)⁻¹,   s² = Σ (ρ′ wᵢ rᵢ)² / (m − rank)
//
// W holds the weights, with those of a robust loss, and m counts the residuals that have any.

#pragma once

#include <optional>
#include <vector>

#include "gradus/core/settings/bounds.h"
#include "gradus/core/state.h"

namespace gradus::core {

// The matrices are laid out row by row. A parameter that the data do not determine has an infinite
// variance, and NaN for the rest of its row and column. One that its bounds pin has no variance.
struct Uncertainty {
  Vector covariance;
  Vector standard_errors;
  Vector correlations;
  std::vector<size_t> undetermined;
};

// Gives nothing unless `state` is that of a fit which has a Jacobian.
std::optional<Uncertainty> UncertaintyOf(const Spec& spec, const Box& box, const State& state);

}  // namespace gradus::core
