#include "gradus/core/settings/resolve.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

absl::Status CheckCapabilities(const Capabilities& method, const Spec& spec) {
  if (spec.bounds.any() && !method.takes_bounds) {
    return Error(kBadSetting, "{} cannot honour bounds; use lbfgs or an element-wise rule",
                 spec.method);
  }
  if (!spec.scales.empty() && !method.takes_scales) {
    return Error(kBadSetting, "{} cannot honour scales; give groups a learning_rate_scale instead",
                 spec.method);
  }
  if (const std::string_view setting = FindElementWiseSetting(spec);
      !method.element_wise && !setting.empty()) {
    return Error(kBadSetting,
                 "{} cannot honour {}: it needs the whole, true gradient, and sets its own step",
                 spec.method, setting);
  }
  if (spec.schedule != Schedule{} && !method.takes_schedule)
    return Error(kBadSetting, "{} cannot honour a schedule: it sets its own rate", spec.method);
  if (spec.row_size > 0 && !method.takes_rows) {
    return Error(kBadSetting,
                 "{} cannot honour row_size: its hypergradient needs every parameter at every step",
                 spec.method);
  }
  return absl::OkStatus();
}

absl::Status CheckScales(const Spec& spec, size_t dimension) {
  const Vector& scales = spec.scales;
  GRADUS_RETURN_IF_ERROR(CheckOneOrEach(scales, "scales", dimension));
  for (size_t i = 0; i < scales.size(); ++i) {
    if (kAboveZero.Holds(scales[i]) && std::isnormal(static_cast<float>(scales[i]))) continue;
    GRADUS_RETURN_IF_ERROR(
        CheckRange(fmt::format("scales[{}]", i), scales[i], kAboveZero, spec.data_type));
  }
  return absl::OkStatus();
}

absl::Status CheckAll(std::string_view name, const std::vector<double>& values,
                      const Range& range) {
  const auto wrong =
      std::ranges::find_if(values, [&](double value) { return !range.Holds(value); });
  if (wrong == values.end()) return absl::OkStatus();
  return CheckRange(fmt::format("{}[{}]", name, wrong - values.begin()), *wrong, range);
}

absl::Status CheckDifferences(const Capabilities& method, const Spec& spec, size_t dimension) {
  constexpr size_t kMostParameters = 10'000;
  const auto& [absolute, relative] = spec.difference_steps;
  if (!spec.differences.value_or(false)) {
    if (absolute.empty() && relative.empty()) return absl::OkStatus();
    return Error(kBadSetting, "difference_steps is set, but the session takes no differences");
  }
  if (method.needs_products || !UsesValues(spec) || spec.row_size > 0) {
    return Error(kBadSetting, "{} cannot honour differences: it does not work from values",
                 spec.row_size > 0 ? "a session with row_size"
                                   : (UsesValues(spec) ? spec.method : "gradients_only"));
  }
  if (dimension > kMostParameters) {
    return Error(kOverLimit,
                 "there are {} parameters, and differences take a job for each; the limit is {}",
                 dimension, kMostParameters);
  }
  if (!absolute.empty() && !relative.empty())
    return Error(kBadSetting, "give absolute_step or relative_step, not both");
  const std::string_view name = absolute.empty() ? "relative_step" : "absolute_step";
  const std::vector<double>& steps = absolute.empty() ? relative : absolute;
  GRADUS_RETURN_IF_ERROR(CheckOneOrEach(Vector::Copy(steps), name, dimension));
  return CheckAll(name, steps, kAboveZero);
}

absl::Status CheckFit(const Capabilities& method, const Spec& spec) {
  constexpr size_t kMostWeights = 1'000'000;
  if (!method.needs_residuals && spec.fit != Fit()) {
    return Error(kBadSetting,
                 "{} cannot honour a loss or weights: it has no residuals; use levenberg_marquardt",
                 spec.method);
  }
  if (spec.fit.weights.size() > kMostWeights) {
    return Error(kOverLimit, "there are {} weights; the limit is {}", spec.fit.weights.size(),
                 kMostWeights);
  }
  GRADUS_RETURN_IF_ERROR(
      CheckRange("f_scale", spec.fit.f_scale.value_or(1), {1e-100, 1e100, true, true}));
  return CheckAll("weights", spec.fit.weights, {0, 1e100, true, true});
}

absl::Status CheckName(std::string_view field, std::string_view name) {
  constexpr size_t kLongestName = 128;
  if (name.size() <= kLongestName) return absl::OkStatus();
  return Error(kBadSetting, "{} has {} bytes; the most is {}", field, name.size(), kLongestName);
}

absl::Status CheckNames(const std::vector<std::string>& names, size_t dimension) {
  constexpr size_t kMostNames = 10'000;
  if (names.size() > kMostNames)
    return Error(kOverLimit, "there are {} names; the limit is {}", names.size(), kMostNames);
  if (!names.empty() && names.size() != dimension) {
    return Error(kWrongLength, "there are {} names, but {} parameters", names.size(), dimension);
  }
  std::unordered_set<std::string_view> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string& name = names[i];
    const std::string field = fmt::format("names[{}]", i);
    GRADUS_RETURN_IF_ERROR(CheckName(field, name));
    const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
    if (name.empty() || std::ranges::any_of(name, is_control)) {
      return Error(kBadSetting, "{} is {}; it must be some text with no control character", field,
                   Quote(name));
    }
    if (!seen.insert(name).second)
      return Error(kBadSetting, "{} is {}, which names another parameter too", field, Quote(name));
  }
  return absl::OkStatus();
}

absl::Status CheckSchedule(const Schedule& schedule) {
  if (schedule.decay == Schedule::Decay::kNone) return absl::OkStatus();
  if (schedule.decay > Schedule::Decay::kStaircase)
    return Error(kBadSetting, "the schedule has an unknown decay");
  const bool stairs = schedule.decay == Schedule::Decay::kStaircase;
  if (schedule.steps == 0) {
    return Error(kBadSetting, "the schedule's {} is 0; it must be at least 1",
                 stairs ? "every" : "steps");
  }
  return CheckRange(stairs ? "the schedule's factor" : "the schedule's final_factor",
                    schedule.factor, {0, 1, !stairs, true});
}

absl::Status CheckClipping(const Clipping& clipping, DataType type) {
  GRADUS_RETURN_IF_ERROR(
      CheckRange("clipping.max_norm", clipping.max_norm.value_or(1), kAboveZero, type));
  return CheckRange("clipping.max_value", clipping.max_value.value_or(1), kAboveZero, type);
}

absl::Status CheckGroups(const Spec& spec, size_t dimension) {
  constexpr size_t kMostGroups = 1000;
  if (spec.groups.size() > kMostGroups) {
    return Error(kOverLimit, "there are {} groups; the limit is {}", spec.groups.size(),
                 kMostGroups);
  }
  uint64_t covered = 0;
  for (size_t i = 0; i < spec.groups.size(); ++i) {
    const Group& group = spec.groups[i];
    const auto field = [i](std::string_view name) { return fmt::format("groups[{}].{}", i, name); };
    GRADUS_RETURN_IF_ERROR(CheckName(field("name"), group.name));
    if (group.size == 0 || group.size > dimension) {
      return Error(kBadSetting, "{} is {}; it must be from 1 to {}", field("size"), group.size,
                   dimension);
    }
    if (spec.row_size > 0 && group.size % spec.row_size != 0) {
      return Error(kBadSetting, "{} is {}; it must be whole rows of {}", field("size"), group.size,
                   spec.row_size);
    }
    GRADUS_RETURN_IF_ERROR(CheckRange(field("learning_rate_scale"),
                                      group.learning_rate_scale.value_or(1), kAtLeastZero,
                                      spec.data_type));
    GRADUS_RETURN_IF_ERROR(CheckRange(field("weight_decay"), group.weight_decay.value_or(0),
                                      kAtLeastZero, spec.data_type));
    covered += group.size;
  }
  if (spec.groups.empty() || covered == dimension) return absl::OkStatus();
  return Error(kBadSetting, "the groups cover {} parameters, but there are {}", covered, dimension);
}

absl::Status CheckRowSize(const Spec& spec, size_t dimension) {
  if (spec.row_size == 0) return absl::OkStatus();
  if (spec.stop.gradient_tolerance) {
    return Error(kBadSetting,
                 "a session with row_size cannot honour stop.gradient_tolerance: a few rows cannot "
                 "show that the table has converged");
  }
  if (dimension % spec.row_size == 0) return absl::OkStatus();
  return Error(kBadSetting, "row_size is {}, which does not divide the {} parameters",
               spec.row_size, dimension);
}

}  // namespace

absl::StatusOr<Spec> ResolveSpec(const MethodInfo& info, Spec spec, size_t dimension) {
  if (dimension == 0) return Error(kWrongLength, "the initial point is empty; it needs a value");
  if (dimension > kMaxDimension)
    return Error(kOverLimit, "dimension is {}; the limit is {}", dimension, kMaxDimension);
  if (info.complete) GRADUS_RETURN_IF_ERROR(info.complete(spec, dimension));
  GRADUS_ASSIGN_OR_RETURN(spec.hyperparameters,
                          ResolveHyperparameters(info.name, info.hyperparameters,
                                                 spec.hyperparameters, spec.data_type));
  GRADUS_RETURN_IF_ERROR(CheckStopRules(spec.stop));
  GRADUS_RETURN_IF_ERROR(CheckCapabilities(info.capabilities, spec));
  GRADUS_RETURN_IF_ERROR(CheckScales(spec, dimension));
  GRADUS_RETURN_IF_ERROR(CheckNames(spec.names, dimension));
  // Only what differs from the default of most methods is written out.
  if (!info.capabilities.needs_residuals && spec.differences == false) spec.differences.reset();
  GRADUS_RETURN_IF_ERROR(CheckDifferences(info.capabilities, spec, dimension));
  GRADUS_RETURN_IF_ERROR(CheckFit(info.capabilities, spec));
  if (spec.stop.value_tolerance && !UsesValues(spec))
    return Error(kBadSetting,
                 "gradients_only cannot honour stop.value_tolerance: it uses no values");
  GRADUS_RETURN_IF_ERROR(CheckSchedule(spec.schedule));
  GRADUS_RETURN_IF_ERROR(CheckClipping(spec.clipping, spec.data_type));
  GRADUS_RETURN_IF_ERROR(CheckGroups(spec, dimension));
  GRADUS_RETURN_IF_ERROR(CheckRowSize(spec, dimension));
  return spec;
}

absl::Status CheckSpecChange(const MethodInfo& info, const Spec& before, const Spec& after) {
  if (after.method != before.method) {
    return Error(kBadSetting, "method cannot change from {} to {}: the state would mean nothing",
                 before.method, after.method);
  }
  if (after.data_type != before.data_type) {
    return Error(kBadSetting, "data_type cannot change from {} to {}", NameOf(before.data_type),
                 NameOf(after.data_type));
  }
  if (after.row_size != before.row_size) {
    return Error(kBadSetting, "row_size cannot change from {} to {}", before.row_size,
                 after.row_size);
  }
  for (const Hyperparameter& row : info.hyperparameters) {
    if (row.range.kind == Range::Kind::kFlag &&
        after.hyperparameters[row.name] != before.hyperparameters[row.name]) {
      return Error(kBadSetting, "{} cannot change: each form of {} keeps a different state",
                   row.name, before.method);
    }
  }
  return absl::OkStatus();
}

std::string_view FindElementWiseSetting(const Spec& spec) {
  if (spec.schedule != Schedule{}) return "schedule";
  if (spec.clipping != Clipping{}) return "clipping";
  if (!spec.groups.empty()) return "groups";
  return spec.row_size > 0 ? "row_size" : "";
}

}  // namespace gradus::core
