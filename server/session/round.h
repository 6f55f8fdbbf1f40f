#pragma once

#include <chrono>
#include <map>

#include "gradus/core/evaluation.h"
#include "gradus/server/session/ledger.h"
#include "gradus/server/session/memory_budget.h"

namespace gradus::session {

inline constexpr core::Reason kNoQuorum{absl::StatusCode::kDeadlineExceeded, "NO_QUORUM"};

// The workers' contributions to a session's next step. None has been acknowledged, so they are in
// memory only: after a crash the workers send them again. The caller serialises its calls.
class Round {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Round(MemoryBudget& budget) : memory_(budget) {}

  void Clear();
  // Drops the contributions if they are for another step than the one that `ledger` waits for.
  void Follow(const Ledger& ledger);

  // Takes the contribution unless the worker's first is there, which stands. One that could not
  // make a step by itself, or that disagrees with the others, is refused.
  absl::Status Join(const Ledger& ledger, const Contribution& contribution, const Receipt& receipt);
  void Leave(uint32_t worker);
  bool Has(uint32_t worker) const { return members_.contains(worker); }
  bool empty() const { return members_.empty(); }

  Clock::time_point Deadline(const Workers& workers) const {
    return opened_ + std::chrono::microseconds(workers.timeout);
  }
  bool Ready(const Workers& workers) const;
  absl::Status NameTheMissing(const Workers& workers) const;

  // The step from the mean, taken in order of rank.
  absl::StatusOr<PendingStep> Prepare(const Ledger& ledger) const;

 private:
  size_t Bytes() const;

  MemoryBudget::Share memory_;
  std::string uid_;
  uint64_t step_ = 0;
  Clock::time_point opened_;
  std::map<uint32_t, std::pair<core::WeightedEvaluation, Receipt>> members_;
};

}  // namespace gradus::session
