#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradus/core/named.h"
#include "gradus/core/vector.h"

namespace gradus::core {

// Flags are 0 or 1.
using Hyperparameters = Named<double>;

struct StopRules {
  std::optional<double> gradient_tolerance;
  std::optional<double> value_tolerance;
  std::optional<uint64_t> max_steps;

  bool operator==(const StopRules&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.gradient_tolerance, self.value_tolerance, self.max_steps);
  }
};

// Each side is empty (unbounded), one value, or a value for each parameter.
struct Bounds {
  Vector lower;
  Vector upper;

  bool any() const { return !lower.empty() || !upper.empty(); }
  bool operator==(const Bounds&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.lower, self.upper); }
};

// How to optimise.
struct Spec {
  std::string method;
  Hyperparameters hyperparameters;  // Those left out take their defaults.
  DataType data_type = DataType::kFloat64;
  StopRules stop;
  Bounds bounds;

  bool operator==(const Spec&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.method, self.hyperparameters, self.data_type, self.stop, self.bounds);
  }
};

}  // namespace gradus::core
