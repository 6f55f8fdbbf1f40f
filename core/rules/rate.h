#pragma once

#include "gradus/core/error.h"
#include "gradus/core/rules/segments.h"

namespace gradus::core {

// The state's scalar for a rate that follows its hypergradient.
inline constexpr std::string_view kAdaptedRate = "adapted_rate";

// The learning rate of a step, before any group's scale: the one that came with it, or else the
// session's under its schedule, or else α ← max(α + η g·p, floor).
absl::StatusOr<double> RateOfStep(const Spec& spec, const State& state,
                                  const Evaluation& evaluation, double clip_scale,
                                  const Segments& segments);

}  // namespace gradus::core
