// What a user chooses about the mathematics. session.proto describes each setting.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

// A flag is 0 or 1.
using Hyperparameters = Named<double>;

struct StopRules {
  std::optional<double> gradient_tolerance;
  std::optional<double> value_tolerance;
  std::optional<uint64_t> max_steps;

  bool operator==(const StopRules&) const = default;
  GRADUS_FIELDS(gradient_tolerance, value_tolerance, max_steps)
};

// Each side is empty (unbounded), one value, or a value for each parameter.
struct Bounds {
  Vector lower;
  Vector upper;

  bool any() const { return !lower.empty() || !upper.empty(); }
  bool operator==(const Bounds&) const = default;
  GRADUS_FIELDS(lower, upper)
};

// A factor on the learning rate: linear warm-up (1/w, 2/w, ... 1), then the decay.
struct Schedule {
  enum class Decay : uint8_t { kNone, kCosine, kLinear, kStaircase };

  uint64_t warmup_steps = 0;
  Decay decay = Decay::kNone;
  uint64_t steps = 0;  // The length of the ramp, or of each stair.
  double factor = 0;   // The factor at the end of the ramp, or from each stair to the next.

  bool operator==(const Schedule&) const = default;
};

// The gradient is clipped by its norm first, and then by value.
struct Clipping {
  std::optional<double> max_norm;
  std::optional<double> max_value;

  bool operator==(const Clipping&) const = default;
  GRADUS_FIELDS(max_norm, max_value)
};

// Settings for the next `size` parameters.
struct Group {
  std::string name;
  uint64_t size = 0;
  std::optional<double> learning_rate_scale;
  std::optional<double> weight_decay;  // If it is unset, the method's applies.
  bool frozen = false;

  bool operator==(const Group&) const = default;
  GRADUS_FIELDS(name, size, learning_rate_scale, weight_decay, frozen)
};

// The lengths of finite differences, for a user who chooses them. Each is empty, or has one value,
// or one for each parameter.
struct DifferenceSteps {
  std::vector<double> absolute_step;
  std::vector<double> relative_step;

  bool operator==(const DifferenceSteps&) const = default;
  GRADUS_FIELDS(absolute_step, relative_step)
};

// How residuals make a cost.
struct Fit {
  std::string loss;  // If it is empty, the loss is linear.
  std::optional<double> f_scale;
  std::vector<double> weights;  // There are none, or one for each residual.

  bool operator==(const Fit&) const = default;
  GRADUS_FIELDS(loss, f_scale, weights)
};

struct Spec {
  std::string method;
  Hyperparameters hyperparameters;  // Those left out take their defaults.
  DataType data_type = DataType::kFloat64;
  StopRules stop;
  Bounds bounds;
  Vector scales;                    // It is empty, or has one value, or one for each parameter.
  std::vector<std::string> names;   // There are none, or one for each parameter.
  std::optional<bool> differences;  // If it is unset, only a fit takes them.
  DifferenceSteps difference_steps;
  Fit fit;

  // The rest is for element-wise rules only.
  Schedule schedule;
  Clipping clipping;
  std::vector<Group> groups;  // There are none, or enough to cover the parameters.
  uint32_t row_size = 0;      // If it is set, the parameters are a table and steps may name rows.

  bool operator==(const Spec&) const = default;
  // The other members have another shape in the API, and format/spec.cc converts them.
  GRADUS_FIELDS(stop, names, clipping, groups, row_size, differences, difference_steps, fit)
};

// Whether a search goes by the objective's values as well as by its gradients.
inline bool UsesValues(const Spec& spec) { return spec.hyperparameters["gradients_only"] == 0; }

// Reads a setting that has one value for all parameters, or one for each.
double EntryFor(const auto& setting, size_t index) {
  return setting[setting.size() == 1 ? 0 : index];
}

}  // namespace gradus::core
