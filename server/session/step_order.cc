#include "gradus/server/session/step_order.h"

#include <absl/strings/cord.h>

namespace gradus::session {
namespace {

constexpr const char* kExpectedStepPayload = "gradus-expected-step";

}  // namespace

std::optional<std::string> ExpectedStep(const absl::Status& status) {
  const auto payload = status.GetPayload(kExpectedStepPayload);
  return payload ? std::optional(std::string(*payload)) : std::nullopt;
}

absl::StatusOr<bool> StepOrder::IsRetry(uint64_t applied, uint64_t step, uint64_t digest) const {
  if (step == 0) {
    return core::Error(core::kBadRequest, "step is unset; echo the query's step, which is {}",
                       applied + 1);
  }
  if (step == applied + 1) return false;

  std::string_view fault = "has not been asked for";
  if (step <= applied) {
    const uint64_t age = applied - step;
    const bool remembered = age < digests_.size();
    if (remembered && digests_[digests_.size() - 1 - age] == digest) return true;
    fault = remembered ? "was already applied, with other inputs" : "is too old to be a retry";
  }
  absl::Status refusal =
      core::Error(kWrongStep, "step {} {}; the session expects step {}", step, fault, applied + 1);
  refusal.SetPayload(kExpectedStepPayload, absl::Cord(std::to_string(applied + 1)));
  return refusal;
}

void StepOrder::NoteApplied(uint64_t digest) {
  if (digests_.size() >= kRemembered) digests_.erase(digests_.begin());
  digests_.push_back(digest);
}

}  // namespace gradus::session
