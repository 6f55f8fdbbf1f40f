// What an element-wise rule is made of. docs/architecture.md shows how to add one.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "gradus/core/elementwise/pass.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {

template <size_t kCount>
using Slots = std::array<std::string_view, kCount>;

// The slot that holds the solution, in a rule whose queries are elsewhere. It starts at the initial
// point.
inline constexpr std::string_view kIterate = "iterate";
// The slot that holds p, where the step was x ← x − αp. A rule that adapts its rate must have it.
inline constexpr std::string_view kDirection = "direction";

// These two are Taylor series. The C library's functions are quicker, but may differ in the last
// bit from one version to the next, and a replay must not. This one is for x from 0 to 5.
constexpr double SeriesExp(double x) {
  double sum = 1;
  for (int k = 40; k > 0; --k) sum = 1 + sum * x / k;
  return sum;
}

// This one is for x from 0 to π/2.
constexpr double SeriesSin(double x) {
  double sum = 1;
  for (int k = 24; k > 0; k -= 2) sum = 1 - sum * x * x / (k * (k + 1));
  return sum * x;
}

// What a rule sees while it computes its scalars for one step.
class RuleStep {
 public:
  RuleStep(const Hyperparameters& hyperparameters, Named<double>& products, uint64_t number)
      : hyperparameters_(hyperparameters), products_(products), number_(number) {}

  // The t of the formulas, which starts at 1.
  double number() const { return static_cast<double>(number_); }

  double operator[](std::string_view name) const { return hyperparameters_[name]; }

  // Multiplies the running product called `name` by `factor`, and returns it. Unlike pow, this is
  // the same in every C library, and stays right when the factor changes in mid-run.
  double Product(std::string_view name, double factor) {
    const double* so_far = products_.Find(name);
    double product = (so_far != nullptr ? *so_far : 1) * factor;
    if (product < std::numeric_limits<double>::min()) product = 0;
    products_.Set(name, product);
    return product;
  }

  double ProductSoFar(std::string_view name) const { return products_[name]; }

 private:
  const Hyperparameters& hyperparameters_;
  Named<double>& products_;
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
  // The driver sets the rate by its hypergradient before each step: α ← max(α + η g·p, floor).
  bool adapts_rate = false;
  MomentumTheory theory = MomentumTheory::kNone;
  absl::Status (*complete)(Spec&, size_t dimension) = nullptr;  // See MethodInfo::complete.
  // The driver adds weight_decay to the table, and applies it.
  struct {
    double default_value = 0;
    bool decoupled = false;  // x ← (1 − αλ)x, in place of g ← g + λx.
  } decay;
  double slot_start = 0;
};

// Several rules have these rows in their tables.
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
