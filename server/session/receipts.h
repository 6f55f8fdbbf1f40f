#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::session {

inline constexpr core::Reason kWrongStep{absl::StatusCode::kAborted, "WRONG_STEP"};
inline constexpr core::Reason kWrongSequence{absl::StatusCode::kAborted, "WRONG_SEQUENCE"};
inline constexpr core::Reason kTooStale{absl::StatusCode::kAborted, "TOO_STALE"};

// The step that one of those refusals asks for.
std::optional<uint64_t> ExpectedStep(const absl::Status& status);

// Proof that an evaluation went into a step.
struct Receipt {
  uint32_t worker = 0;
  uint64_t number = 0;  // The step, or an asynchronous worker's sequence.
  uint64_t digest = 0;  // Of the inputs.

  bool operator==(const Receipt&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.worker, self.number, self.digest); }
};

// Tells a new evaluation from a retry, and both from a mistake.
class Receipts {
 public:
  static constexpr uint64_t kRemembered = 64;  // Steps.

  // With `applied` steps applied: true for a retry of one of them, and false for the next.
  absl::StatusOr<bool> IsRetry(uint64_t applied, const Receipt& offered) const;

  // The same for an asynchronous worker, whose evaluation was of the query of `step`.
  absl::StatusOr<bool> IsRetry(uint64_t applied, const Receipt& offered, uint64_t step,
                               std::optional<uint64_t> max_staleness) const;
  // Whether that worker had a part in that step, whatever its inputs.
  bool Has(const Receipt& offered) const { return Find(offered) != nullptr; }
  uint64_t NextSequence(uint32_t worker) const;

  void Add(uint64_t step, const Receipt& receipt, bool asynchronous);
  size_t bytes() const {
    return recent_.capacity() * sizeof(recent_[0]) + latest_.capacity() * sizeof(Receipt);
  }

  static void Fields(auto& archive, auto& self) { archive(self.recent_, self.latest_); }

 private:
  const Receipt* Find(const Receipt& offered) const;

  std::vector<std::pair<uint64_t, Receipt>> recent_;  // With their steps, oldest first.
  std::vector<Receipt> latest_;  // Of each asynchronous worker, however long ago.
};

}  // namespace gradus::session
