// How well the data determine the parameters of a fit.
//
//   covariance = s² (JᵀW²J)⁻¹
//
// W holds the weights, and s² is the variance of one weighted residual.

#pragma once

#include <vector>

#include "gradus/core/fit/linear_model.h"

namespace gradus::core {

// The matrices are laid out row by row. A parameter that the data do not determine has an infinite
// variance, and NaN for the rest of its row and column. One that its bounds pin has no variance.
struct Uncertainty {
  Vector covariance;
  Vector standard_errors;
  Vector correlations;
};

Uncertainty UncertaintyOf(const LinearModel& model);

// The parameters that can change without changing the residuals, in order.
Indices Undetermined(const LinearModel& model);

}  // namespace gradus::core
