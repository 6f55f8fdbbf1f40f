// What a method must provide. Run does everything that methods have in common: it checks the
// answers, counts the steps, applies the stop rules and reopens a stopped run.

#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

struct Box;

// Why a run cannot go on from a step. Neither reason counts if that step turns out to have
// converged.
struct Obstacle {
  std::string stall_reason;  // If this is set, the step is applied and the run ends as stalled.
  absl::Status refusal;      // If this is an error, the step is refused.
};

// What a method may be able to say of its solution, beyond the progress.
enum class Derived : uint8_t { kGradient, kCovariance, kStandardErrors, kCorrelations };

// An optimisation method with its settings. No result depends on an earlier call, and one may serve
// many threads.
class Method {
 public:
  virtual ~Method() = default;

  // `point` is finite, inside the bounds and of the spec's type.
  virtual State Start(Vector point) const = 0;

  // Computes a step. `answers` has one evaluation for each request, in the same order, and each
  // gradient has the state's type and the right length unless it failed. `change` starts as a copy
  // of `state` with the step counted.
  virtual absl::StatusOr<Obstacle> Tell(const State& state, std::span<const Evaluation> answers,
                                        Change& change) const = 0;

  virtual Vector Solution(const State& state) const = 0;
  // It is empty where the method has no such thing, or none yet.
  virtual Vector Derive(const State& /*state*/, Derived /*what*/) const { return {}; }

  // The user's stop rules as they apply to `state`. A method may add a default tolerance, or remove
  // one that its latest evaluation cannot be trusted to meet.
  virtual StopRules RulesInForce(const State& /*state*/, StopRules rules) const { return rules; }

  // Says why the method takes its solution for a minimum by a rule of its own, or is empty. It
  // counts only where the user has given no gradient tolerance.
  virtual std::string DefaultConvergence(const State& /*state*/) const { return ""; }

  // Called when the stop rules have been applied to `change`, and the run is stopped either there
  // or in `before`. `stalled` says whether Tell gave a stall reason.
  virtual void OnStopOrReopen(const State& before, bool stalled, Change& change) const = 0;

  // Fits a state that was made under the spec `before` to this method's settings. It must keep the
  // query of a running state. For a stopped state, it gives whether the tolerances may still be
  // judged by the latest evaluation.
  virtual bool OnSpecChanged(const Spec& before, State& state) const = 0;

  // Forgets what `state` knows of the objective's values, and keeps what it knows of the curvature.
  // A method that compares evaluations asks for one at its solution.
  virtual void OnObjectiveChanged(State& /*state*/) const {}

  // These four are for derivatives that come from values, and so are costly and may be rough.
  //
  // Whether the value alone may show that the request's point is of no use, and whether this one
  // does. If so, Tell is given the value with no gradient.
  virtual bool IsTrial(const State& /*state*/) const { return false; }
  virtual bool Rejects(const State& /*state*/, double /*value*/) const { return false; }
  // Whether the run is stuck in a way that better derivatives might mend.
  virtual bool DoubtsDerivatives(const State& /*state*/) const { return false; }
  // Makes the query ask for the derivatives at the solution again.
  virtual void AskAgain(State& /*state*/) const {}

  // Whether a state that was read from outside has all that the other calls rely on.
  virtual bool IsValidState(const State& state) const = 0;
};

// The values that a setting may take.
struct Range {
  enum class Kind : uint8_t { kReal, kWhole, kFlag };

  double low;
  double high;
  bool holds_low;
  bool holds_high;
  Kind kind = Kind::kReal;

  bool Holds(double value) const;  // It never holds NaN.
  std::string ToString() const;    // Such as "in [0, 1)".
};

// A row of a method's table of hyperparameters.
struct Hyperparameter {
  std::string_view name;
  std::optional<double> default_value;  // If it is unset, the method works one out.
  Range range;
};

// What a method can do and what it needs. server_info.proto describes each.
struct Capabilities {
  bool element_wise = false;
  bool takes_bounds = false;
  bool takes_scales = false;
  bool takes_schedule = false;
  bool takes_rows = false;
  bool adapts_rate = false;
  bool needs_values = false;
  bool needs_products = false;
  bool needs_residuals = false;

  GRADUS_FIELDS(element_wise, takes_bounds, takes_scales, takes_schedule, takes_rows, adapts_rate,
                needs_values, needs_products, needs_residuals)
};

// The recurrences that analysis/momentum.h describes. Gradient descent is heavy ball with μ = 0.
enum class MomentumTheory : uint8_t { kNone, kHeavyBall, kNesterov };

// A method's entry in the registry.
struct MethodInfo {
  std::string_view name;
  std::string_view summary;
  std::vector<Hyperparameter> hyperparameters;
  Capabilities capabilities;
  MomentumTheory theory = MomentumTheory::kNone;
  // Makes the method for a resolved spec.
  std::function<std::unique_ptr<Method>(const Spec&, const Box&)> make;
  // Gives the most vectors of the state's type that a step has alive at once, with the gradient.
  std::function<size_t(const Spec&)> peak_vectors;
  // If this is set, it sees the spec as given, to check or fill in what a table cannot express.
  std::function<absl::Status(Spec&, size_t dimension)> complete;
};

}  // namespace gradus::core
