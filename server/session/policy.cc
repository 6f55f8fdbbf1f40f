#include "gradus/server/session/policy.h"

#include "gradus/core/method.h"

namespace gradus::session {
namespace {

absl::Status CheckDuration(std::string_view name, Micros length) {
  constexpr Micros kCentury = Micros{100} * 365 * 24 * 3600 * 1'000'000;
  if (length > 0 && length <= kCentury) return absl::OkStatus();
  return core::Error(core::kBadSetting,
                     "{} is {}s; it must be above 0 and at most 100 years, or unset", name,
                     static_cast<double>(length) / 1e6);
}

}  // namespace

absl::Status Check(const Policy& policy, const core::Spec& spec) {
  GRADUS_RETURN_IF_ERROR(CheckDuration("ttl", policy.ttl.value_or(1)));
  if (!policy.workers) return absl::OkStatus();
  const Workers& workers = *policy.workers;
  const auto from_one_to = [](double most) {
    return core::Range{1, most, true, true, core::Range::Kind::kWhole};
  };
  GRADUS_RETURN_IF_ERROR(core::CheckRange("workers.count", workers.count, from_one_to(1000)));
  if (!workers.asynchronous) {
    GRADUS_RETURN_IF_ERROR(
        core::CheckRange("workers.rounds.quorum", workers.quorum, from_one_to(workers.count)));
    GRADUS_RETURN_IF_ERROR(CheckDuration("workers.rounds.timeout", workers.timeout));
  }
  GRADUS_ASSIGN_OR_RETURN(const core::MethodInfo* method, core::FindMethod(spec.method));
  if (!method->element_wise && (workers.asynchronous || workers.quorum < workers.count)) {
    return core::Error(core::kBadSetting,
                       "{} cannot honour {}: it compares evaluations, so each must come from every "
                       "worker, at the same point",
                       spec.method, workers.asynchronous ? "asynchronous workers" : "a quorum");
  }
  if (workers.asynchronous && (spec.stop.gradient_tolerance || spec.stop.value_tolerance)) {
    return core::Error(core::kBadSetting,
                       "asynchronous workers cannot honour a tolerance: one worker's stale "
                       "evaluation is not of the solution");
  }
  return absl::OkStatus();
}

absl::Status CheckChange(const Policy& before, const Policy& after) {
  if (after.ephemeral != before.ephemeral) {
    return core::Error(core::kBadSetting, "ephemeral cannot change; it is {}", before.ephemeral);
  }
  if (after.workers.value_or(Workers()).count != before.workers.value_or(Workers()).count ||
      after.asynchronous() != before.asynchronous()) {
    return core::Error(core::kBadSetting, "the count and the mode of the workers cannot change");
  }
  return absl::OkStatus();
}

}  // namespace gradus::session
