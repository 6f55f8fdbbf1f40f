#pragma once

#include <optional>

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

absl::Status CheckStopRules(const StopRules& rules);

inline StopRules WithoutTolerances(const StopRules& rules) {
  return {.max_steps = rules.max_steps};
}

// Puts an accepted evaluation into the progress, and notes how far its value is from the last.
void RecordAccepted(std::optional<double> value, double gradient_norm, State& state);

// Keeps the value tolerance from judging the latest evaluation, or the next one against it. This is
// for when the same point will be evaluated again.
inline void ForgetValueTrend(State& state) { state.trend = {}; }

// Marks the run as converged, at its step limit or running, from its latest accepted evaluation and
// its step count. `default_convergence` is that of Method::DefaultConvergence.
void ApplyStopRules(const StopRules& rules, std::string default_convergence, State& state);

}  // namespace gradus::core
