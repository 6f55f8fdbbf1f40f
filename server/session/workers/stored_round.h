#pragma once

#include "gradus/server/session/persistence/session_cache.h"
#include "gradus/server/session/workers/round.h"

namespace gradus::session {

// A session's round, kept in step with the store and counted in the session's memory. A
// contribution is written only when someone is to rely on that: when its worker stops waiting, or
// when the rest of the round may be on other servers. The caller must hold the session's turn, and
// have opened the cache.
class StoredRound {
 public:
  explicit StoredRound(SessionCache& cache) : cache_(cache) {}

  const Round& operator*() const { return round_; }
  const Round* operator->() const { return &round_; }

  // Takes in what the store has for the pending step. It need not if there are fewer than `fewest`.
  async::Task<absl::Status> Refresh(size_t fewest = 0);
  async::Task<absl::Status> Join(const Contribution& contribution, const Receipt& receipt);
  // Whether the worker's contribution, which must be there, is as durable as the session.
  bool IsKept(uint32_t worker) const;
  // Makes it so. HEAD_MOVED means that another server has changed the session or the round.
  async::Task<absl::Status> Keep(uint32_t worker);
  async::Task<absl::Status> Leave(uint32_t worker);
  // Clears the store of the round that has just made a step.
  async::Task<> OnClosed();

  // These two need no open cache. The first also gives back any memory that was only reserved.
  void DropIfOutdated();
  void Unload();

 private:
  async::Task<absl::Status> Load(uint32_t worker);
  async::Task<absl::Status> RemoveFromStore(uint32_t worker);
  store::Store& store() const { return cache_.store().blocking(); }

  SessionCache& cache_;
  Round round_;
  // Whether the store has nothing that this lacks, unless another server has written it.
  bool is_current_ = false;
  bool has_used_store_ = false;
};

}  // namespace gradus::session
