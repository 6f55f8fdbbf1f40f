// The one path by which a session is created or changed, whether by a step, a batch, a round, a
// job, an update or a rewind. A Draft is prepared, which may refuse and allocates all that is
// needed. Commit then stores it, and applies it, which cannot fail. Until then the cached session
// is untouched, so nothing is ever undone.
#pragma once

#include <span>
#include <vector>

#include "gradus/server/session/past/copying.h"
#include "gradus/server/session/persistence/session_cache.h"

namespace gradus::session {

// The next revisions of one session. The caller must hold the session's turn while it lives.
class Draft {
 public:
  // Unless the draft is to create the session, the cache must be open.
  explicit Draft(SessionCache& cache) : cache_(&cache) {}

  // Gives `state` the cache's id and a new uid, and makes it the session's first revision. If there
  // is a `past`, that must have all of its records.
  absl::Status Create(SessionState state, const std::string& request_id, const PastWriter* past);
  // Makes an earlier state, from StateAtStep, the next revision, under `uid`. No change may follow.
  void Rewind(SessionState state, std::string uid);

  // The state from which the next change must be prepared.
  const SessionState& base() const { return copy_ ? copy_->state : cache_->state(); }
  // Adds a change. There must be none yet, or else Fold must have been called since the last.
  void Add(Pending&& pending);
  // Applies the latest change to a private copy of the session, so that another can follow it.
  void Fold();

 private:
  friend async::Task<absl::Status> Commit(std::span<Draft> drafts);

  SessionCache::Loaded& loaded() { return copy_ ? *copy_ : *cache_->loaded_; }
  void MarkCommitUnknown() { cache_->commit_unknown_ = true; }
  void BeginWith(SessionState state, store::Revision snapshot,
                 std::shared_ptr<MemoryRecords> in_memory);
  void KeepInMemory(const Pending& pending);
  void ApplyPending() noexcept;
  void ApplyToCache() noexcept;

  SessionCache* cache_;
  std::unique_ptr<SessionCache::Loaded> copy_;  // A new session, or one with folded changes.
  std::optional<Pending> pending_;
  SessionLog log_;  // Where the log stands after `pending_`.
  Past past_;       // Likewise, as are the records of an ephemeral session's past.
  std::shared_ptr<MemoryRecords> in_memory_;
  Timestamp time_ = 0;
  std::optional<Timestamp> expires_;
  std::vector<store::Revision> revisions_;
};

// Commits the drafts in one transaction. After an error, no cache has changed, and each finds out
// from the store at its next use whether the transaction took effect. Every draft must hold a
// change.
async::Task<absl::Status> Commit(std::span<Draft> drafts);

}  // namespace gradus::session
