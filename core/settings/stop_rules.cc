#include "gradus/core/settings/stop_rules.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {

absl::Status CheckStopRules(const StopRules& rules) {
  GRADUS_RETURN_IF_ERROR(
      CheckRange("stop.gradient_tolerance", rules.gradient_tolerance.value_or(0), kAtLeastZero));
  GRADUS_RETURN_IF_ERROR(
      CheckRange("stop.value_tolerance", rules.value_tolerance.value_or(0), kAtLeastZero));
  if (rules.max_steps == 0) {
    return Error(kBadSetting, "stop.max_steps is 0; it must be at least 1, or unset for no limit");
  }
  return absl::OkStatus();
}

void RecordAccepted(std::optional<double> value, double gradient_norm, State& state) {
  state.progress.value = value;
  state.progress.gradient_norm = gradient_norm;
  const std::optional<double> last = state.trend.last_value;
  state.trend = {.last_value = value};
  if (value && last) {
    const double larger = std::max(std::abs(*last), std::abs(*value));
    state.trend.relative_change = larger == 0 ? 0 : std::abs(*value - *last) / larger;
  }
}

void ApplyStopRules(const StopRules& rules, std::string default_convergence, State& state) {
  Progress& progress = state.progress;
  const std::optional<double> value_change = state.trend.relative_change;
  if (rules.gradient_tolerance && progress.gradient_norm &&
      *progress.gradient_norm <= *rules.gradient_tolerance) {
    progress.state = RunState::kConverged;
    progress.stop_reason = fmt::format("max|g| is {:.3g}, within the gradient tolerance of {:.3g}",
                                       *progress.gradient_norm, *rules.gradient_tolerance);
  } else if (!rules.gradient_tolerance && !default_convergence.empty()) {
    progress.state = RunState::kConverged;
    progress.stop_reason = std::move(default_convergence);
  } else if (rules.value_tolerance && value_change && *value_change <= *rules.value_tolerance) {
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
