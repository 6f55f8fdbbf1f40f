#include "gradus/core/evaluation.h"

#include <cmath>

namespace gradus::core {

absl::Status CheckFinite(const Vector& vector, std::string_view name) {
  const std::optional<size_t> index = vector.FirstNonFinite();
  if (!index) return absl::OkStatus();
  return Error(kNotFinite, "{} at index {} is {} as {}; every entry must be finite", name, *index,
               vector[*index], NameOf(vector.type()));
}

absl::Status CheckValuePresent(const Evaluation& evaluation, Want want) {
  if (evaluation.value || want != Want::kValueAndGradient) return absl::OkStatus();
  return Error(kBadRequest, "value is missing; this query wants the value and the gradient");
}

absl::Status CheckDefined(const Evaluation& evaluation, Want want) {
  if (evaluation.failed) {
    return Error(kBadRequest,
                 "failed is set, but only a line search's trial point may fail: there is nowhere "
                 "to step back to from this point");
  }
  if (evaluation.value && !std::isfinite(*evaluation.value)) {
    return Error(kNotFinite, "value is {}; it must be finite", *evaluation.value);
  }
  return CheckValuePresent(evaluation, want);
}

}  // namespace gradus::core
