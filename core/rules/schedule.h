#pragma once

#include "gradus/core/error.h"
#include "gradus/core/spec.h"

namespace gradus::core {

absl::Status Check(const Schedule& schedule);

// The factor on the learning rate of a move, counted from 1.
double Factor(const Schedule& schedule, uint64_t move);

}  // namespace gradus::core
