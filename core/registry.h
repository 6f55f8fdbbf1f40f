#pragma once

#include <absl/status/statusor.h>

#include <string_view>
#include <vector>

#include "gradus/core/method.h"

namespace gradus::core {

// Every method, compiled for the best SIMD target that this CPU has.
const std::vector<MethodInfo>& Methods();

absl::StatusOr<const MethodInfo*> FindMethod(std::string_view name);

// The name of that target, such as "AVX2".
std::string_view SimdTarget();

}  // namespace gradus::core
