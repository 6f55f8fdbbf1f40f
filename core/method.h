#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "gradus/core/box.h"
#include "gradus/core/error.h"
#include "gradus/core/hyperparameter.h"
#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

// An optimisation method with its settings. It holds no state, so one may serve many threads.
class Method {
 public:
  virtual ~Method() = default;

  // `point` is finite, inside the bounds and of the spec's type.
  virtual State Start(Vector point) const = 0;

  // The change that `evaluation` makes to a running state. Its gradient has the state's type and
  // the right length, unless it failed.
  virtual absl::StatusOr<Change> Tell(const State& state, const Evaluation& evaluation) const = 0;

  // Whether an evaluation may bring its own learning rate.
  virtual bool TakesStepRates() const { return false; }

  virtual Vector Solution(const State& state) const = 0;

  // The change that fits a state made under `before` to this method's settings. It keeps a pending
  // query, and reopens a stopped state that these settings would not have stopped.
  virtual Change Adopt(const State& state, const Spec& before) const = 0;

  // Whether a state from outside has all that the other calls rely on.
  virtual bool Fits(const State& state) const = 0;
};

// A method's entry in the registry.
struct MethodInfo {
  std::string_view name;
  std::string_view summary;
  std::vector<Hyperparameter> hyperparameters;
  bool element_wise = false;
  bool takes_bounds = true;
  // The spec is resolved.
  std::function<std::unique_ptr<Method>(const Spec&, Box)> make;
  // The most vectors of the state's type that a step has alive at once, the gradient included.
  std::function<size_t(const Spec&)> peak_vectors;
  // Optional. Sees the spec as given, to check or fill in what a table cannot express.
  std::function<absl::Status(Spec&, size_t dimension)> complete;
};

// Every method, on the best SIMD target that this CPU has.
const std::vector<MethodInfo>& Methods();

absl::StatusOr<const MethodInfo*> FindMethod(std::string_view name);

// Such as "AVX2".
std::string_view SimdTarget();

}  // namespace gradus::core
