#pragma once

#include <atomic>
#include <future>
#include <memory>

#include "gradus/server/session/persistence/async_store.h"
#include "gradus/server/session/persistence/session_log.h"

namespace gradus::session {

inline constexpr core::Reason kOtherSession{absl::StatusCode::kFailedPrecondition, "OTHER_SESSION"};

Timestamp Now();
std::string NewUid();

// When a session with this policy expires, if it is last used at `now`.
std::optional<Timestamp> ExpiryAfter(const Policy& policy, Timestamp now);

enum class Residence : uint8_t { kAbsent, kDurable, kEphemeral };

// This server's copy of a session. For a durable one it is only a cache, and the store has the
// truth. A Draft is the only way to change it. The caller must hold the session's turn, except for
// the calls that say otherwise.
//
// Wherever a call takes a `uid`, an empty one matches any session.
class SessionCache {
 public:
  SessionCache(store::SessionName name, AsyncStore& store, MemoryBudget& budget)
      : name_(std::move(name)), store_(store), memory_(budget) {}

  // Makes `state()` current, loading it if need be, and counts as use. With `skip_head_check`, a
  // copy that only another server could have outdated is taken as it is, since a commit will find
  // out. Loading waits for memory only if `may_wait`.
  async::Task<absl::Status> Open(std::string_view uid, bool skip_head_check = false,
                                 bool may_wait = true);
  // Open must have succeeded.
  const SessionState& state() const { return loaded_->state; }
  uint64_t head_checksum() const { return loaded_->log.head_checksum(); }
  // The records of its past, which may be read without the turn.
  std::shared_ptr<const Records> records() const;
  // Enters the pool for long work, if a step with this evaluation is such work.
  async::ThreadPool::Hop ComputeIfLarge(const core::Evaluation& evaluation) const;
  // Call this before a change is acknowledged with no commit of its own, as a retry is. The commit
  // that made this state may have been another server's, which never reached a synchronous standby.
  async::Task<absl::Status> ConfirmDurable();

  // Makes sure of the memory for a session that is about to be created, or to grow.
  async::Task<absl::Status> Reserve(size_t bytes) { return memory_.Reserve(bytes + round_bytes_); }
  // The same for the contributions to its round, which take `bytes` in all.
  async::Task<absl::Status> ReserveForRound(size_t bytes);
  // Gives back whatever was reserved and is not in use.
  void CountMemory() noexcept;
  void CountRound(size_t bytes) noexcept;
  void Unload() noexcept;

  // It does not load the session, so one that is damaged or too large for memory can still be
  // deleted.
  async::Task<absl::Status> Delete(const std::string& uid);
  async::Task<absl::Status> DeleteIfExpired(Timestamp now);

  // Whether its changes go to a log, in the store or in memory.
  bool is_logged() const {
    return residence_ == Residence::kDurable || (loaded_ && loaded_->in_memory);
  }
  // Begins a snapshot if the log is long, or `at_once`, and none is under way. A failure loses
  // nothing, so it is only logged.
  async::Task<> SnapshotIfDue(bool at_once = false);

  // Any thread may call these at any time.
  size_t memory_limit() const { return memory_.limit(); }
  AsyncStore& store() const { return store_; }
  Residence residence() const { return residence_; }
  Timestamp last_used() const { return last_used_; }

 private:
  friend class Draft;

  // A state and the position of its log are only ever replaced or dropped together.
  struct Loaded {
    SessionState state;
    SessionLog log;
    std::shared_ptr<MemoryRecords> in_memory;  // It has the past of an ephemeral session, if any.
  };

  async::Task<absl::Status> Load(std::string_view uid, bool may_wait);
  bool is_snapshot_under_way() const;
  absl::Status CatchUpWith(const store::Head& head);
  void SnapshotInMemory(bool at_once);
  absl::Status CheckUid(std::string_view actual, std::string_view asked) const;
  void Replace(std::unique_ptr<Loaded> loaded) noexcept;

  const store::SessionName name_;
  AsyncStore& store_;
  std::unique_ptr<Loaded> loaded_;
  // A commit failed, and only the store knows whether it took effect.
  bool commit_unknown_ = false;
  std::optional<Timestamp> expires_;
  // It is valid from when a snapshot begins until its end is noticed.
  std::future<size_t> snapshot_size_;
  bool is_confirmed_ = false;
  MemoryBudget::Share memory_;
  size_t round_bytes_ = 0;
  std::atomic<Residence> residence_ = Residence::kAbsent;
  std::atomic<Timestamp> last_used_ = 0;
};

}  // namespace gradus::session
