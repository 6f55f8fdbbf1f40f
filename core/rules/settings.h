#pragma once

#include "gradus/core/error.h"
#include "gradus/core/spec.h"

namespace gradus::core {

// Checks what a spec puts around an element-wise rule: schedule, clipping, groups and rows.
absl::Status CheckRuleSettings(const Spec& spec, size_t dimension);

// The name of one such setting that the spec has, or nothing.
std::string_view AnyRuleSetting(const Spec& spec);

}  // namespace gradus::core
