#include "gradus/core/rules/schedule.h"

#include <algorithm>
#include <numbers>

#include "gradus/core/hyperparameter.h"
#include "gradus/core/rules/series.h"

namespace gradus::core {

absl::Status Check(const Schedule& schedule) {
  if (schedule.decay == Schedule::Decay::kNone) return absl::OkStatus();
  if (schedule.decay > Schedule::Decay::kStaircase)
    return Error(kBadSetting, "the schedule has an unknown decay");
  const bool stairs = schedule.decay == Schedule::Decay::kStaircase;
  if (schedule.steps == 0) {
    return Error(kBadSetting, "the schedule's {} is 0; it must be at least 1",
                 stairs ? "every" : "steps");
  }
  return CheckRange(stairs ? "the schedule's factor" : "the schedule's final_factor",
                    schedule.factor, {0, 1, !stairs, true});
}

double Factor(const Schedule& schedule, uint64_t move) {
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

}  // namespace gradus::core
