#pragma once

#include "gradus/core/error.h"
#include "gradus/core/state.h"

namespace gradus::core {

// Refuses the first entry of `vector` that is not finite; `name` is its field.
absl::Status CheckFinite(const Vector& vector, std::string_view name);

// Refuses an evaluation that lacks a value where `want` asks for one.
absl::Status CheckValuePresent(const Evaluation& evaluation, Want want);

// The same, and refuses `failed` or a value that is not finite: for every point but a trial.
absl::Status CheckDefined(const Evaluation& evaluation, Want want);

}  // namespace gradus::core
