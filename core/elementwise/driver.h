#pragma once

#include "gradus/core/elementwise/rule.h"
#include "gradus/core/method.h"

namespace gradus::core {

// Makes a method of a rule. The driver owns all that rules have in common: the rate, clipping,
// weight decay, groups, rows, bounds and the check for overflow.
MethodInfo ElementWise(const Rule& rule);

}  // namespace gradus::core
