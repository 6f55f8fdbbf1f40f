#include "gradus/server/session/state/settings.h"

#include "gradus/core/format/spec.h"
#include "gradus/core/registry.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::session {
namespace {

constexpr uint32_t kMostWorkers = 1000;
constexpr size_t kLongestFingerprint = 128;

absl::Status CheckDuration(std::string_view name, std::chrono::microseconds length) {
  constexpr std::chrono::days kCentury{100 * 365};
  if (length.count() > 0 && length <= kCentury) return absl::OkStatus();
  return core::Error(core::kBadSetting,
                     "{} is {}s; it must be above 0 and at most 100 years, or unset", name,
                     std::chrono::duration<double>(length).count());
}

absl::Status CheckCount(std::string_view name, uint32_t count, uint32_t most) {
  return core::CheckRange(name, count,
                          {1, static_cast<double>(most), true, true, core::Range::Kind::kWhole});
}

Rounds RoundsOf(const Workers& workers) {
  const auto* rounds = std::get_if<Rounds>(&workers.mode);
  return rounds != nullptr ? *rounds : Rounds();
}

}  // namespace

uint32_t Workers::quorum() const { return RoundsOf(*this).quorum.value_or(count); }

std::chrono::microseconds Workers::timeout() const {
  return RoundsOf(*this).timeout.value_or(std::chrono::minutes(10));
}

uint64_t KeepBytes(const Policy& policy, const core::MethodInfo& method) {
  return policy.keep_bytes.value_or(method.capabilities.element_wise ? 0 : uint64_t{1} << 30);
}

void WritePolicy(const Policy& policy, v1::SessionSpec& out) {
  Policy in_force = policy;
  if (policy.workers && policy.has_rounds()) {
    in_force.workers = {policy.workers->count,
                        Rounds{policy.workers->quorum(), policy.workers->timeout()}};
  }
  format::ToMessage(in_force, out);
}

v1::SessionSpec ToProtoWithoutVectors(const core::Spec& spec, const Policy& policy) {
  v1::SessionSpec out;
  format::ToProto(spec, out);
  WritePolicy(policy, out);
  return out;
}

absl::Status CheckPolicy(const Policy& policy, const core::Spec& spec) {
  if (policy.ttl) GRADUS_RETURN_IF_ERROR(CheckDuration("ttl", *policy.ttl));
  if (policy.fingerprint.size() > kLongestFingerprint) {
    return core::Error(core::kBadSetting, "fingerprint has {} bytes; the most is {}",
                       policy.fingerprint.size(), kLongestFingerprint);
  }
  if (!policy.workers) return absl::OkStatus();
  if (spec.differences) {
    return core::Error(core::kBadSetting,
                       "a session with differences or residuals cannot honour workers: any number "
                       "of clients may claim its jobs");
  }
  const Workers& workers = *policy.workers;
  GRADUS_RETURN_IF_ERROR(CheckCount("workers.count", workers.count, kMostWorkers));
  GRADUS_RETURN_IF_ERROR(CheckCount("workers.rounds.quorum", workers.quorum(), workers.count));
  GRADUS_RETURN_IF_ERROR(CheckDuration("workers.rounds.timeout", workers.timeout()));

  const bool asynchronous = policy.asynchronous() != nullptr;
  GRADUS_ASSIGN_OR_RETURN(const core::MethodInfo* method, core::FindMethod(spec.method));
  if (!method->capabilities.element_wise && (asynchronous || workers.quorum() < workers.count)) {
    return core::Error(core::kBadSetting,
                       "{} cannot honour {}: it compares evaluations, so each must come from every "
                       "worker, at the same point",
                       spec.method, asynchronous ? "asynchronous workers" : "a quorum");
  }
  if (asynchronous && (spec.stop.gradient_tolerance || spec.stop.value_tolerance)) {
    return core::Error(core::kBadSetting,
                       "asynchronous workers cannot honour a tolerance: one worker's stale "
                       "evaluation is not of the solution");
  }
  return absl::OkStatus();
}

absl::Status CheckPolicyChange(const Policy& before, const Policy& after) {
  if (after.ephemeral != before.ephemeral)
    return core::Error(core::kBadSetting, "ephemeral cannot change; it is {}", before.ephemeral);
  const Workers old_workers = before.workers.value_or(Workers());
  const Workers new_workers = after.workers.value_or(Workers());
  if (new_workers.count != old_workers.count ||
      new_workers.mode.index() != old_workers.mode.index()) {
    return core::Error(core::kBadSetting, "the count and the mode of the workers cannot change");
  }
  return absl::OkStatus();
}

}  // namespace gradus::session
