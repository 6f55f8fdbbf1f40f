// The learning rate of a step, before any group's scale is applied to it.

#pragma once

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

// The schedule's factor on the learning rate. Moves are counted from 1.
double ScheduleFactor(const Schedule& schedule, uint64_t move);

// The rate that came with the evaluation, or else the session's rate under its schedule.
absl::StatusOr<double> ScheduledRate(const Spec& spec, uint64_t move, const Evaluation& evaluation);

// α ← max(α + η g·p, floor), for a rule whose rate follows its hypergradient.
double AdaptedRate(const Spec& spec, const RuleState& rule, const Vector& gradient);

}  // namespace gradus::core
