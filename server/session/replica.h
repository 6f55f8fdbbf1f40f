#pragma once

#include <atomic>

#include "gradus/server/session/journal.h"
#include "gradus/server/session/memory_budget.h"

namespace gradus::session {

inline constexpr core::Reason kOtherSession{absl::StatusCode::kFailedPrecondition, "OTHER_SESSION"};

enum class Residence : uint8_t { kAbsent, kDurable, kEphemeral };

// This server's copy of a session. For a durable one it is only a cache: the store has the truth,
// and this is where the two are kept in step. The caller serialises its calls, but for the two
// getters that say otherwise.
//
// Wherever a call takes a `uid`, an empty one matches any session.
class Replica {
 public:
  Replica(store::SessionName name, store::Store& store, MemoryBudget& budget)
      : name_(std::move(name)), store_(store), journal_(store, name_), memory_(budget) {}

  // Makes `ledger()` current, loading it if need be, and counts as use. With `on_trust`, a copy
  // that only another server could have outdated is not checked: a commit will find out.
  absl::Status Open(std::string_view uid, bool on_trust = false);
  // After Open has succeeded.
  const Ledger& ledger() const { return *ledger_; }

  // Names `ledger` and makes it the session here. The id must be free.
  absl::Status Create(std::unique_ptr<Ledger> ledger, const std::string& request_id);

  // Stores it, then applies it.
  absl::Status Commit(Pending pending);

  // For a batch: applies it at once, and adds to `commits` whatever must be stored. Before the lock
  // is released, the caller stores those and says with Settle whether that worked.
  void Stage(Pending pending, std::vector<store::Commit>& commits);
  void Settle(bool stored);

  absl::Status Delete(const std::string& uid);
  void DeleteIfExpired(Micros now);
  void Snapshot();
  void SnapshotIfDue();
  void Unload() { Hold(nullptr); }
  absl::Status Reserve(size_t bytes) { return memory_.Reserve(bytes); }

  store::Store& store() const { return store_; }
  // Any thread, at any time.
  Residence residence() const { return residence_; }
  Micros last_used() const { return last_used_; }

 private:
  absl::Status Sync(std::string_view uid);
  absl::Status CheckUid(std::string_view actual, std::string_view asked) const;
  void Hold(std::unique_ptr<Ledger> ledger);

  const store::SessionName name_;
  store::Store& store_;
  std::unique_ptr<Ledger> ledger_;
  bool doubtful_ = false;  // A commit failed, and only the store knows whether it happened.
  std::optional<Micros> expires_;
  Journal journal_;
  MemoryBudget::Share memory_;
  std::atomic<Residence> residence_ = Residence::kAbsent;
  std::atomic<Micros> last_used_ = 0;
};

}  // namespace gradus::session
