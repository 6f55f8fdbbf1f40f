#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "gradus/server/store/sqlite/connection.h"

namespace gradus::store {

// Shares one connection, and one sync, between threads. Whichever thread is first in the queue runs
// the writes of all that are waiting, in one transaction.
class GroupCommit final : public Database {
 public:
  GroupCommit(LockFile lock, std::unique_ptr<Sqlite> database)
      : lock_(std::move(lock)), database_(std::move(database)) {}

  void WriteEach(IndexedJob job, std::span<absl::Status> results) override;
  absl::Status Read(Job job) override;
  absl::Status Shrink(bool however_little) override;
  bool shared() const override { return false; }

 private:
  struct Waiter {
    IndexedJob job;
    std::span<absl::Status> results;
    bool writes;
    bool in_group = false;
    bool done = false;
    std::condition_variable wake;
  };

  void RunInTurn(Waiter& self);
  absl::Status RunGroup(Waiter& leader);
  absl::Status Transact(const std::vector<Waiter*>& group);

  const LockFile lock_;
  const std::unique_ptr<Sqlite> database_;  // Only the first in the queue uses it.
  // This is made in advance, since there may be no memory when it is needed.
  const absl::Status interrupted_ = core::Error(kStoreFailed, "the store ran out of memory");
  std::mutex mutex_;
  std::deque<Waiter*> queue_;
};

}  // namespace gradus::store
