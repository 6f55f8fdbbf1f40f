// Checking evaluations, and combining those of several workers.

#pragma once

#include <span>
#include <string_view>

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

// Refuses the first entry of `vector` that is not finite. The message calls the vector `name`.
absl::Status CheckFinite(const Vector& vector, std::string_view name);

// Refuses an evaluation that lacks a value where `want` asks for one.
absl::Status CheckValuePresent(const Evaluation& evaluation, Want want);

// The same, and also refuses `failed` or a value that is not finite. Only the trial point of a line
// search is exempt from this.
absl::Status CheckDefined(const Evaluation& evaluation, Want want);

// How many residuals a fit has, or 0 while that is not known, or if the run is no fit.
size_t ResidualCount(const Spec& spec, const State& state);

// A parameter as a message names it.
std::string NameOf(const Spec& spec, size_t index);

struct WeightedEvaluation {
  Evaluation evaluation;
  double weight = 1;  // It must be above 0.
};

// The weighted mean of evaluations at one point, summed in float64 in the order given. It fails if
// any did, and has a value if all do. Either all name rows or none does; a row that one leaves out
// counts as zero there. The rates are those of the first, and the notes are joined.
Evaluation Mean(std::span<const WeightedEvaluation> parts);

}  // namespace gradus::core
