#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "gradus/server/store/lock_file.h"
#include "gradus/server/store/sqlite/connection.h"

namespace gradus::store {

// Shares one connection, and one sync, between threads. Whoever is first in the queue runs the jobs
// of all who are waiting, in one transaction. A lone writer so needs no other thread, and a crowd
// pays for one sync.
class GroupCommit final : public Database {
 public:
  GroupCommit(LockFile lock, std::unique_ptr<Sqlite> database)
      : lock_(std::move(lock)), database_(std::move(database)) {}

  absl::Status Write(Job job) override { return Enqueue(job, /*writes=*/true); }
  absl::Status Read(Job job) override { return Enqueue(job, /*writes=*/false); }
  absl::Status Shrink() override;
  bool shared() const override { return false; }

 private:
  struct Waiter {
    Job job;
    bool writes;
    absl::Status status;
    bool done = false;
    std::condition_variable wake;
  };

  absl::Status Enqueue(Job job, bool writes);
  absl::Status Transact(const std::vector<Waiter*>& group);

  const LockFile lock_;
  const std::unique_ptr<Sqlite> database_;  // Used only by the head of the queue.
  std::mutex mutex_;
  std::deque<Waiter*> queue_;
};

}  // namespace gradus::store
