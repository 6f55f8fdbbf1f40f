#pragma once

#include <map>
#include <string>

#include "gradus/core/evaluation.h"
#include "gradus/server/session/state/session_state.h"

namespace gradus::session {

inline constexpr core::Reason kNoQuorum{absl::StatusCode::kDeadlineExceeded, "NO_QUORUM"};

// The workers' contributions to a session's next step. This is a pure state machine. Its caller
// tells it the time, does the waiting and the storing, and makes one call at a time.
class Round {
 public:
  enum class Durability : uint8_t {
    kInMemory,
    kSeenInStore,  // Whoever wrote it may not have had the commit confirmed.
    kStored,
  };

  struct Member {
    core::Evaluation evaluation;
    double weight = 1;
    Receipt receipt;
    Timestamp time = 0;
    Durability durability = Durability::kInMemory;

    bool is_in_store() const { return durability != Durability::kInMemory; }
    GRADUS_FIELDS(evaluation, weight, receipt, time)
  };

  // Drops the contributions if they are for another step than the one that `state` is waiting for.
  void DropIfOutdated(const SessionState& state);
  void Clear() { members_.clear(); }

  // Takes the contribution, unless the worker's first is there, which stands. It refuses one that
  // could not make a step by itself, or that disagrees with the others.
  absl::Status Join(const SessionState& state, const Contribution& contribution,
                    const Receipt& receipt, Timestamp now);
  // Takes a contribution from the store. Servers may have stored two that disagree, and then the
  // earlier stands, so this gives false for the later.
  bool Adopt(Member member);
  void Leave(uint32_t worker) { members_.erase(worker); }

  // They are keyed by rank.
  const std::map<uint32_t, Member>& members() const { return members_; }
  Member* Find(uint32_t worker);
  bool Has(uint32_t worker) const { return members_.contains(worker); }
  bool empty() const { return members_.empty(); }

  // The memory that the contributions take, with that of the work of taking their mean.
  size_t bytes() const;
  static size_t BytesOf(const core::Evaluation& evaluation);

  // Whether all workers have contributed, or a quorum has and the time-out has passed.
  bool IsComplete(const Workers& workers, Timestamp now) const;
  // When a worker who came at `arrival` stops waiting. One who comes after the round's time-out
  // waits for as long again.
  Timestamp DeadlineFor(const Workers& workers, Timestamp arrival) const;
  // The refusal that such a worker then gets. It names those who are missing.
  absl::Status NoQuorum(const Workers& workers) const;

  // Computes the step from the mean, which is taken in order of rank.
  absl::StatusOr<PendingStep> PrepareStep(const SessionState& state) const;

 private:
  std::string uid_;
  uint64_t step_ = 0;
  Timestamp opened_ = 0;
  std::map<uint32_t, Member> members_;
};

}  // namespace gradus::session
