// Nonlinear least squares, and the checks that its answers need, since their length is the user's.

#pragma once

#include "gradus/core/method.h"

namespace gradus::core {

MethodInfo LevenbergMarquardtMethod();

// Refuses residuals or a Jacobian of the wrong length, or for which the Jacobian would be too
// large.
absl::Status CheckFitAnswer(const Spec& spec, const State& state, Want want,
                            const Evaluation& evaluation);

// Gives residuals or a Jacobian with zeros for what is not finite in the rows that have no weight.
Vector WithoutMissing(const Fit& fit, const Vector& answer);

// Refuses weights that are not one for each residual, if the number of those is known.
absl::Status CheckWeights(const Spec& spec, size_t residuals);

double CostOf(const Spec& spec, const Vector& residuals);

// The most memory that the matrices of a fit take, in the middle of a step.
size_t FitBytes(size_t residuals, size_t dimension);

}  // namespace gradus::core
