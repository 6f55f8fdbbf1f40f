// This folder holds the searches of release 0.1, which logged only their inputs. Replaying such a
// log needs the very arithmetic that wrote it, so nothing here may change, and nothing but the
// upgrade may call it. The explanations are in core/search/, beside today's
// searches.
//
// A logged evaluation was accepted when it was logged, so the checks on inputs are left out.
#pragma once

#include <algorithm>
#include <cmath>

#include "gradus/core/format/v1/layout.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::upgrade::frozen {

using core::Box;
using core::DataType;
using core::Evaluation;
using core::kInfinity;
using core::Named;
using core::Progress;
using core::RunState;
using core::Spec;
using core::StopRules;
using core::Vector;
using core::Want;
using format1::kPoint;
using format1::State;

// The next state in the making. `change` has only the vectors that were written, and an empty one
// there is to be removed.
class NextState {
 public:
  explicit NextState(const State& state)
      : change{state.progress, state.want, state.scalars}, state_(state) {}

  Vector vector(std::string_view name) const {
    const Vector* written = change.vectors.Find(name);
    return written != nullptr ? *written : state_.vectors[name];
  }
  double scalar(std::string_view name) const { return change.scalars[name]; }

  void Set(std::string_view name, const Vector& vector) {
    change.vectors.Set(name, vector.As(state_.vectors[kPoint].type()));
  }
  void Set(std::string_view name, double scalar) { change.scalars.Set(name, scalar); }

  State change;

 private:
  const State& state_;
};

inline void ForgetValue(State& change) {
  change.scalars.Erase("last_value");
  change.scalars.Erase("value_change");
}

inline void NoteAccepted(State& change, std::optional<double> value, double gradient_norm) {
  change.progress.value = value;
  change.progress.gradient_norm = gradient_norm;
  if (!value) {
    ForgetValue(change);
    return;
  }
  if (const double* last = change.scalars.Find("last_value")) {
    const double larger = std::max(std::abs(*last), std::abs(*value));
    change.scalars.Set("value_change", larger == 0 ? 0 : std::abs(*value - *last) / larger);
  }
  change.scalars.Set("last_value", *value);
}

inline void ApplyStopRules(const StopRules& rules, State& change) {
  Progress& progress = change.progress;
  const double* value_change = change.scalars.Find("value_change");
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

inline constexpr std::string_view kFirstNorm = "first_norm";

inline void NoteFirstNorm(State& change, double norm) {
  if (change.scalars[kFirstNorm] == 0) change.scalars.Set(kFirstNorm, norm);
}

inline double GradientTolerance(const StopRules& rules, const State& change) {
  return rules.gradient_tolerance.value_or(std::min(1e-6, 1e-3 * change.scalars[kFirstNorm]));
}

inline StopRules WithDefaultTolerance(StopRules rules, const State& change) {
  rules.gradient_tolerance = GradientTolerance(rules, change);
  return rules;
}

// These give the change that a step makes, and that an update to `spec` from `before` makes.
State StepSearch(const Spec& spec, const Box& box, const State& state,
                 const Evaluation& evaluation);
State UpdateSearch(const Spec& spec, const Box& box, const State& state, const Spec& before);
State StepLinearCg(const Spec& spec, const State& state, const Evaluation& evaluation);
State UpdateLinearCg(const Spec& spec, const State& state);

}  // namespace gradus::upgrade::frozen
