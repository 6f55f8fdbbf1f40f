#include "gradus/core/stop_rules.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/hyperparameter.h"

namespace gradus::core {
namespace {

constexpr std::string_view kLastValue = "last_value";
constexpr std::string_view kValueChange = "value_change";  // Relative to the larger magnitude.

}  // namespace

absl::Status Check(const StopRules& rules) {
  GRADUS_RETURN_IF_ERROR(
      CheckRange("stop.gradient_tolerance", rules.gradient_tolerance.value_or(0), kAtLeastZero));
  GRADUS_RETURN_IF_ERROR(
      CheckRange("stop.value_tolerance", rules.value_tolerance.value_or(0), kAtLeastZero));
  if (rules.max_steps == 0) {
    return Error(kBadSetting, "stop.max_steps is 0; it must be at least 1, or unset for no limit");
  }
  return absl::OkStatus();
}

void NoteAccepted(Change& change, std::optional<double> value, double gradient_norm) {
  change.progress.value = value;
  change.progress.gradient_norm = gradient_norm;
  if (!value) {
    ForgetValue(change);
    return;
  }
  if (const double* last = change.scalars.Find(kLastValue)) {
    const double larger = std::max(std::abs(*last), std::abs(*value));
    change.scalars.Set(kValueChange, larger == 0 ? 0 : std::abs(*value - *last) / larger);
  }
  change.scalars.Set(kLastValue, *value);
}

void ForgetValue(Change& change) {
  change.scalars.Erase(kLastValue);
  change.scalars.Erase(kValueChange);
}

void Judge(const StopRules& rules, Change& change) {
  Progress& progress = change.progress;
  const double* value_change = change.scalars.Find(kValueChange);
  if (rules.gradient_tolerance && progress.gradient_norm &&
      *progress.gradient_norm <= *rules.gradient_tolerance) {
    progress.state = RunState::kConverged;
    progress.stop_reason = fmt::format("max|g| is {:.3g}, within the gradient tolerance of {:.3g}",
                                       *progress.gradient_norm, *rules.gradient_tolerance);
  } else if (rules.value_tolerance && value_change != nullptr &&
             *value_change <= *rules.value_tolerance) {
    progress.state = RunState::kConverged;
    progress.stop_reason =
        fmt::format("the value changed by {:.3g} of its size, within the value tolerance of {:.3g}",
                    *value_change, *rules.value_tolerance);
  } else if (rules.max_steps && progress.steps >= *rules.max_steps) {
    progress.state = RunState::kStepLimit;
    progress.stop_reason = fmt::format(
        "reached the limit of {} steps; raise stop.max_steps to go on", *rules.max_steps);
  } else {
    progress.state = RunState::kRunning;
    progress.stop_reason.clear();
  }
}

}  // namespace gradus::core
