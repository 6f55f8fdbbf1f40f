#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gradus/core/error.h"

namespace gradus::session {

inline constexpr core::Reason kWrongStep{absl::StatusCode::kAborted, "WRONG_STEP"};

// The step that a kWrongStep refusal asks for.
std::optional<std::string> ExpectedStep(const absl::Status& status);

// Tells the next step from a retry, and both from a mistake.
class StepOrder {
 public:
  static constexpr size_t kRemembered = 64;

  // With `applied` steps applied: whether `step`, whose inputs have this digest, is a retry of one
  // of them. False if it is the next.
  absl::StatusOr<bool> IsRetry(uint64_t applied, uint64_t step, uint64_t digest) const;

  void NoteApplied(uint64_t digest);

  static void Fields(auto& archive, auto& self) { archive(self.digests_); }

 private:
  std::vector<uint64_t> digests_;  // Of the latest steps, oldest first.
};

}  // namespace gradus::session
