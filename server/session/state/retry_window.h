#pragma once

#include <optional>
#include <vector>

#include "gradus/core/base/error.h"
#include "gradus/core/state.h"

namespace gradus::session {

inline constexpr core::Reason kWrongStep{absl::StatusCode::kAborted, "WRONG_STEP"};
inline constexpr core::Reason kWrongSequence{absl::StatusCode::kAborted, "WRONG_SEQUENCE"};
inline constexpr core::Reason kTooStale{absl::StatusCode::kAborted, "TOO_STALE"};

// Gives the step that one of those refusals asks for.
std::optional<uint64_t> ExpectedStep(const absl::Status& status);

// Proof that an evaluation went into a step.
struct Receipt {
  uint32_t worker = 0;
  uint64_t number = 0;  // The step that the sender named, or an asynchronous worker's sequence.
  uint64_t digest = 0;  // See DigestOfInputs.
  uint64_t step = 0;    // The step that it went into.

  GRADUS_FIELDS(worker, number, digest, step)
};

// Tells a retry from other inputs under the same number. These digests are stored, so the same
// inputs must give the same digest in every release: hash a new input only when it is set.
uint64_t DigestOfInputs(const core::Evaluation& evaluation, double weight);

// The receipts of the latest steps. They tell a new evaluation from a retry, and both from a
// mistake.
class RetryWindow {
 public:
  static constexpr uint64_t kSteps = 64;

  // With `applied` steps applied, gives true for a retry of one of them, and false for the next.
  absl::StatusOr<bool> IsRetry(uint64_t applied, const Receipt& offered) const;
  // The same for an asynchronous worker, whose evaluation was of the query of `step`.
  absl::StatusOr<bool> IsRetry(uint64_t applied, const Receipt& offered, uint64_t step,
                               std::optional<uint64_t> max_staleness) const;

  // Whether that worker had a part in that step, whatever its inputs were.
  bool Has(const Receipt& offered) const { return Find(offered) != nullptr; }
  uint64_t NextSequence(uint32_t worker) const;

  // Allocates the room that adding `count` receipts needs.
  void Reserve(size_t count, bool asynchronous);
  void Add(const Receipt& receipt, bool asynchronous) noexcept;

  size_t bytes() const { return (recent_.capacity() + latest_.capacity()) * sizeof(Receipt); }

  GRADUS_FIELDS(recent_, latest_)

 private:
  const Receipt* Find(const Receipt& offered) const;

  std::vector<Receipt> recent_;  // The oldest comes first.
  std::vector<Receipt> latest_;  // The latest of each asynchronous worker, however old it is.
};

}  // namespace gradus::session
