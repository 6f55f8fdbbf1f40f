// What an element-wise rule is made of. docs/architecture.md shows how to add one.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "gradus/core/hyperparameter.h"
#include "gradus/core/rules/series.h"
#include "gradus/core/simd/pass.h"

namespace gradus::core {

template <size_t kCount>
using Slots = std::array<std::string_view, kCount>;

// Two slot names mean something to the driver.
// The solution, in a rule whose queries are elsewhere. It starts at the initial point.
inline constexpr std::string_view kIterate = "iterate";
// p, where the step was x ← x − αp. A rule that keeps it has its rate set by the hypergradient:
// α ← max(α + η g·p, floor), before each step.
inline constexpr std::string_view kDirection = "direction";

// What a rule sees while it computes its scalars for one step.
class RuleStep {
 public:
  RuleStep(const Hyperparameters& hyperparameters, Named<double>& scalars, uint64_t number)
      : hyperparameters_(hyperparameters), scalars_(scalars), number_(number) {}

  // t, from 1.
  double number() const { return static_cast<double>(number_); }

  double operator[](std::string_view name) const { return hyperparameters_[name]; }

  // Multiplies the running product called `name` by `factor`, and returns it. Unlike pow, this is
  // the same in every C library, and stays right when the factor changes in mid-run.
  double Product(std::string_view name, double factor) {
    const double* so_far = scalars_.Find(name);
    double product = (so_far != nullptr ? *so_far : 1) * factor;
    if (product < std::numeric_limits<double>::min()) product = 0;
    scalars_.Set(name, product);
    return product;
  }

  double ProductSoFar(std::string_view name) const { return scalars_[name]; }

 private:
  const Hyperparameters& hyperparameters_;
  Named<double>& scalars_;
  const uint64_t number_;
};

// One formula of a rule, compiled for one SIMD target. FormOf makes it.
struct Form {
  std::vector<std::string_view> slots;
  Kernel (*bind)(RuleStep&);
};

struct Rule {
  std::string_view name;
  std::string_view summary;
  std::vector<Hyperparameter> hyperparameters;
  Form (*form)(const Hyperparameters&);
  absl::Status (*complete)(Spec&, size_t dimension) = nullptr;  // As in MethodInfo.
  // The driver adds weight_decay to the table, and applies it.
  struct {
    double default_value = 0;
    bool decoupled = false;  // x ← (1 − αλ)x, in place of g ← g + λx.
  } decay;
  double slot_start = 0;
};

// Rows that several tables share.
constexpr Hyperparameter LearningRate(double value) {
  return {"learning_rate", value, kAtLeastZero};
}
constexpr Hyperparameter Epsilon(double value) { return {"epsilon", value, kAboveZero}; }
constexpr Hyperparameter HyperLearningRate(double value) {
  return {"hyper_learning_rate", value, kAtLeastZero};
}
inline constexpr Hyperparameter kMinLearningRate{
    "min_learning_rate", 0, {-kInfinity, kInfinity, true, false}};
inline constexpr Hyperparameter kMomentum{"momentum", 0.9, kFraction};
inline constexpr Hyperparameter kTorchForm{"torch_form", 0, kFlag};
inline constexpr Hyperparameter kBeta1{"beta1", 0.9, kFraction};
inline constexpr Hyperparameter kBeta2{"beta2", 0.999, kFraction};

}  // namespace gradus::core
