#include "gradus/core/rules/settings.h"

#include "gradus/core/hyperparameter.h"
#include "gradus/core/rules/schedule.h"

namespace gradus::core {
namespace {

absl::Status CheckGroups(const Spec& spec, size_t dimension) {
  constexpr size_t kMostGroups = 1000;
  constexpr size_t kLongestName = 128;
  if (spec.groups.size() > kMostGroups) {
    return Error(kOverLimit, "there are {} groups; the limit is {}", spec.groups.size(),
                 kMostGroups);
  }
  uint64_t covered = 0;
  for (size_t i = 0; i < spec.groups.size(); ++i) {
    const Group& group = spec.groups[i];
    const auto field = [i](std::string_view name) { return fmt::format("groups[{}].{}", i, name); };
    if (group.name.size() > kLongestName) {
      return Error(kBadSetting, "{} has {} bytes; the most is {}", field("name"), group.name.size(),
                   kLongestName);
    }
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

}  // namespace

absl::Status CheckRuleSettings(const Spec& spec, size_t dimension) {
  GRADUS_RETURN_IF_ERROR(Check(spec.schedule));
  GRADUS_RETURN_IF_ERROR(CheckRange("clipping.max_norm", spec.clipping.max_norm.value_or(1),
                                    kAboveZero, spec.data_type));
  GRADUS_RETURN_IF_ERROR(CheckRange("clipping.max_value", spec.clipping.max_value.value_or(1),
                                    kAboveZero, spec.data_type));
  GRADUS_RETURN_IF_ERROR(CheckGroups(spec, dimension));

  const bool adapts_rate = spec.hyperparameters.Find("hyper_learning_rate") != nullptr;
  if (adapts_rate && spec.schedule != Schedule{}) {
    return Error(kBadSetting, "{} cannot honour a schedule: it sets its own rate", spec.method);
  }
  if (spec.row_size == 0) return absl::OkStatus();
  if (adapts_rate) {
    return Error(kBadSetting,
                 "{} cannot honour row_size: its hypergradient needs every parameter at every step",
                 spec.method);
  }
  if (spec.stop.gradient_tolerance) {
    return Error(kBadSetting,
                 "a session with row_size cannot honour stop.gradient_tolerance: a few rows cannot "
                 "show that the table has converged");
  }
  if (dimension % spec.row_size != 0) {
    return Error(kBadSetting, "row_size is {}, which does not divide the {} parameters",
                 spec.row_size, dimension);
  }
  return absl::OkStatus();
}

std::string_view AnyRuleSetting(const Spec& spec) {
  if (spec.schedule != Schedule{}) return "schedule";
  if (spec.clipping != Clipping{}) return "clipping";
  if (!spec.groups.empty()) return "groups";
  return spec.row_size > 0 ? "row_size" : "";
}

}  // namespace gradus::core
