#include "gradus/core/rules/rate.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/rules/rule.h"
#include "gradus/core/rules/schedule.h"
#include "gradus/core/simd/dot.h"

namespace gradus::core {
namespace {

absl::StatusOr<double> GivenRate(const Spec& spec, const Evaluation& evaluation) {
  const std::vector<double>& rates = evaluation.group_learning_rates;
  if (evaluation.learning_rate && !rates.empty())
    return Error(kBadRequest, "give learning_rate or group_learning_rates, not both");
  if (!rates.empty() && rates.size() != spec.groups.size()) {
    return Error(kWrongLength, "group_learning_rates has {} values; the session has {} groups",
                 rates.size(), spec.groups.size());
  }
  for (const double rate : rates)
    GRADUS_RETURN_IF_ERROR(CheckRange("a group's learning rate", rate, kAtLeastZero));
  const double rate = rates.empty() ? evaluation.learning_rate.value_or(0) : rates[0];
  // Not against the state's type: a client's schedule may decay to less than that can hold.
  GRADUS_RETURN_IF_ERROR(CheckRange("learning_rate", rate, kAtLeastZero));
  return rate;
}

}  // namespace

absl::StatusOr<double> RateOfStep(const Spec& spec, const State& state,
                                  const Evaluation& evaluation, double clip_scale,
                                  const Segments& segments) {
  const Hyperparameters& settings = spec.hyperparameters;
  const Vector* direction = state.vectors.Find(kDirection);
  if (direction == nullptr) {
    if (evaluation.sets_rate()) return GivenRate(spec, evaluation);
    return settings["learning_rate"] * Factor(spec.schedule, state.progress.iterations + 1);
  }
  const double* adapted = state.scalars.Find(kAdaptedRate);
  const Vector g = ScaledGradient(spec.clipping, clip_scale, segments, evaluation.gradient,
                                  state.vectors[kPoint]);
  const double rate = (adapted != nullptr ? *adapted : settings["learning_rate"]) +
                      settings["hyper_learning_rate"] * Dot(g, *direction);
  // The floor must not hide an overflow.
  return std::isfinite(rate) ? std::max(rate, settings["min_learning_rate"]) : rate;
}

}  // namespace gradus::core
