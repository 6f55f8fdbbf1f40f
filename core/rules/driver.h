#pragma once

#include "gradus/core/method.h"
#include "gradus/core/rules/rule.h"

namespace gradus::core {

// A rule as a method. The driver owns all that rules have in common: the rate, the checks,
// clipping, weight decay, groups, rows, bounds and the stop rules.
MethodInfo ElementWise(const Rule& rule);

}  // namespace gradus::core
