#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "gradus/server/store/sqlite.h"

namespace gradus::store {

// Shares one connection, and one sync, between threads. Whoever is first in the queue runs the jobs
// of all who are waiting, in one transaction. A lone writer so needs no other thread, and a crowd
// pays for one sync.
class GroupCommit {
 public:
  using Job = absl::FunctionRef<absl::Status(Sqlite&)>;

  explicit GroupCommit(std::unique_ptr<Sqlite> database) : database_(std::move(database)) {}

  // OK once the job's writes are on disk. Those of a job that fails are undone.
  absl::Status Write(Job job) { return Enqueue(job, /*writes=*/true); }

  // Runs `job` in its turn, outside any transaction, so it sees only what is committed.
  absl::Status Alone(Job job) { return Enqueue(job, /*writes=*/false); }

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

  const std::unique_ptr<Sqlite> database_;  // Used only by the head of the queue.
  std::mutex mutex_;
  std::deque<Waiter*> queue_;
};

}  // namespace gradus::store
