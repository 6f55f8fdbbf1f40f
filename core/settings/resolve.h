// Checking a spec as a whole, against what its method can honour.

#pragma once

#include <string_view>

#include "gradus/core/base/error.h"
#include "gradus/core/method.h"

namespace gradus::core {

// Checks `spec`, which names the method `info`, and gives it with every default written out.
absl::StatusOr<Spec> ResolveSpec(const MethodInfo& info, Spec spec, size_t dimension);

// Refuses a change between two resolved specs under which the state would lose its meaning.
absl::Status CheckSpecChange(const MethodInfo& info, const Spec& before, const Spec& after);

// The name of a setting in `spec` that only element-wise rules take, or nothing if it has none.
std::string_view FindElementWiseSetting(const Spec& spec);

}  // namespace gradus::core
