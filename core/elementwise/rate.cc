#include "gradus/core/elementwise/rate.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "gradus/core/elementwise/rule.h"
#include "gradus/core/linalg/algebra.h"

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
  // The rate is not checked against the state's type, since a client's schedule may decay to less
  // than that can hold.
  GRADUS_RETURN_IF_ERROR(CheckRange("learning_rate", rate, kAtLeastZero));
  return rate;
}

}  // namespace

double ScheduleFactor(const Schedule& schedule, uint64_t move) {
  const auto share = [](uint64_t part, uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (move <= schedule.warmup_steps) return share(move, schedule.warmup_steps);
  if (schedule.decay == Schedule::Decay::kNone) return 1;
  const uint64_t elapsed = move - schedule.warmup_steps - 1;

  if (schedule.decay == Schedule::Decay::kStaircase) {
    double power = 1;
    double base = schedule.factor;
    for (uint64_t stairs = elapsed / schedule.steps; stairs > 0; stairs /= 2, base *= base) {
      if (stairs % 2 == 1) power *= base;
    }
    return power;
  }
  if (elapsed == 0) return 1;
  double left = 1 - share(std::min(elapsed, schedule.steps), schedule.steps);
  if (schedule.decay == Schedule::Decay::kCosine) {
    const double sine =
        SeriesSin(left * std::numbers::pi / 2);  // (1 + cos θ) / 2 = sin²((π − θ) / 2)
    left = sine * sine;
  }
  return schedule.factor + (1 - schedule.factor) * left;
}

absl::StatusOr<double> ScheduledRate(const Spec& spec, uint64_t move,
                                     const Evaluation& evaluation) {
  if (evaluation.sets_rate()) return GivenRate(spec, evaluation);
  return spec.hyperparameters["learning_rate"] * ScheduleFactor(spec.schedule, move);
}

double AdaptedRate(const Spec& spec, const RuleState& rule, const Vector& gradient) {
  const Hyperparameters& settings = spec.hyperparameters;
  const double rate = rule.adapted_rate.value_or(settings["learning_rate"]) +
                      settings["hyper_learning_rate"] * Dot(gradient, rule.slots[kDirection]);
  // The floor must not hide an overflow.
  return std::isfinite(rate) ? std::max(rate, settings["min_learning_rate"]) : rate;
}

}  // namespace gradus::core
