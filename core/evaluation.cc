#include "gradus/core/evaluation.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"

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

Evaluation Mean(std::span<const WeightedEvaluation> parts) {
  if (std::ranges::any_of(parts, [](const auto& part) { return part.evaluation.failed; }))
    return {.failed = true};
  Evaluation mean = parts[0].evaluation;
  size_t size = mean.gradient.size();
  if (mean.rows) {
    for (const auto& part : parts.subspan(1)) size += part.evaluation.gradient.size();
    mean.rows->clear();
  }

  Vector sum = Vector::Filled(DataType::kFloat64, size, 0);
  // A power of two changes no digit, and with weights that sum to under 1, no sum can overflow.
  double total_weight = 0;
  for (const auto& part : parts) total_weight += part.weight;
  int exponent = 0;
  total_weight = std::frexp(total_weight, &exponent);
  double total_value = 0;
  size_t offset = 0;
  for (const auto& [evaluation, given_weight] : parts) {
    const double weight = std::ldexp(given_weight, -exponent);
    // Rows are laid end to end, and the step sums those that repeat.
    Vector place = sum.Slice(offset, evaluation.gradient.size());
    AddScaled(place, weight, evaluation.gradient);
    if (mean.rows && evaluation.rows) {
      mean.rows->insert(mean.rows->end(), evaluation.rows->begin(), evaluation.rows->end());
      offset += place.size();
    }
    total_value += weight * evaluation.value.value_or(0);
    if (!evaluation.value) mean.value.reset();
  }
  for (double& entry : sum.mutable_values<double>()) entry /= total_weight;
  mean.gradient = sum.As(mean.gradient.type());
  if (mean.value) mean.value = total_value / total_weight;
  return mean;
}

}  // namespace gradus::core
