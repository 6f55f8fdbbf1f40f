#include "gradus/core/evaluation.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {

Vector Request::Where() const {
  if (!nudge) return point;
  Vector moved = Scaled(1, point);
  moved.mutable_values<double>()[nudge->index] = nudge->to;
  return moved.As(point.type());
}

absl::Status CheckFinite(const Vector& vector, std::string_view name) {
  const std::optional<size_t> index = vector.FirstNonFinite();
  if (!index) return absl::OkStatus();
  return Error(kNotFinite, "{} at index {} is {} as {}; every entry must be finite", name, *index,
               vector[*index], NameOf(vector.type()));
}

absl::Status CheckValuePresent(const Evaluation& evaluation, Want want) {
  if (evaluation.value || (want != Want::kValueAndGradient && want != Want::kValue))
    return absl::OkStatus();
  return Error(kBadRequest, "value is missing; this query wants the value{}",
               want == Want::kValue ? "" : " and the gradient");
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

size_t ResidualCount(const Spec& spec, const State& state) {
  const auto* fit = std::get_if<FitState>(&state.method);
  if (fit == nullptr) return 0;
  if (!fit->iterate.residuals.empty()) return fit->iterate.residuals.size();
  if (!spec.fit.weights.empty()) return spec.fit.weights.size();
  if (state.differences && !state.differences->center.empty())
    return state.differences->center.size();
  const auto first = std::ranges::find(state.answers, false, &Evaluation::failed);
  return first != state.answers.end() ? first->gradient.size() : 0;
}

std::string NameOf(const Spec& spec, size_t index) {
  return spec.names.empty() ? fmt::format("parameter {}", index) : Quote(spec.names[index]);
}

Evaluation Mean(std::span<const WeightedEvaluation> parts) {
  std::string notes;
  for (const auto& [evaluation, weight] : parts)
    notes += (notes.empty() || evaluation.note.empty() ? "" : "; ") + evaluation.note;
  if (std::ranges::any_of(parts, [](const auto& part) { return part.evaluation.failed; }))
    return {.failed = true, .note = notes};
  Evaluation mean = parts[0].evaluation;
  mean.note = notes;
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
