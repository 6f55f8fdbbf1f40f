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

// A factor on the learning rate: linear warm-up (1/w, 2/w, ... 1), then the decay.
struct Schedule {
  enum class Decay : uint8_t { kNone, kCosine, kLinear, kStaircase };

  uint64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  uint64_t steps = 0;  // The length of the ramp, or of each stair.
  double factor = 0;   // At the end of the ramp, or from each stair to the next.

  bool operator==(const Schedule&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.warmup_steps, self.decay, self.steps, self.factor);
  }
};

// By norm first, then by value.
struct Clipping {
  std::optional<double> max_norm;
  std::optional<double> max_value;

  bool operator==(const Clipping&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.max_norm, self.max_value); }
};

// The next `size` parameters.
struct Group {
  std::string name;
  uint64_t size = 0;
  std::optional<double> learning_rate_scale;
  std::optional<double> weight_decay;  // Unset: the method's.
  bool frozen = false;

  bool operator==(const Group&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.name, self.size, self.learning_rate_scale, self.weight_decay, self.frozen);
  }
};

// How to optimise.
struct Spec {
  std::string method;
  Hyperparameters hyperparameters;  // Those left out take their defaults.
  DataType data_type = DataType::kFloat64;
  StopRules stop;
  Bounds bounds;
  // For element-wise rules only.
  Schedule schedule;
  Clipping clipping;
  std::vector<Group> groups;  // None, or enough to cover the parameters.
  uint32_t row_size = 0;      // If set, the parameters are a table and steps may name rows.

  bool operator==(const Spec&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.method, self.hyperparameters, self.data_type, self.stop, self.bounds,
            self.schedule, self.clipping, self.groups, self.row_size);
  }
};

}  // namespace gradus::core
