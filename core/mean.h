#pragma once

#include <span>

#include "gradus/core/state.h"

namespace gradus::core {

struct WeightedEvaluation {
  Evaluation evaluation;
  double weight = 1;  // Above 0.
};

// The weighted mean of evaluations at one point, summed in float64 in the order given. It fails if
// any did, and has a value if all do. Either all name rows or none does; a row that one leaves out
// counts as zero there. The rates are those of the first.
Evaluation Mean(std::span<const WeightedEvaluation> parts);

}  // namespace gradus::core
