#pragma once

#include <optional>

#include "gradus/core/error.h"
#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

absl::Status Check(const StopRules& rules);

// Puts an accepted evaluation into the progress, and notes how far its value is from the last.
void NoteAccepted(Change& change, std::optional<double> value, double gradient_norm);

// Keeps the value tolerance from judging the latest evaluation, or the next against it: for when
// the same point is to be evaluated again.
void ForgetValue(Change& change);

// Sets the state and its reason from the latest accepted evaluation and the step count: converged,
// at the step limit, or else running.
void Judge(const StopRules& rules, Change& change);

}  // namespace gradus::core
