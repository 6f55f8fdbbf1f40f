#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "gradus/server/store/sqlite/connection.h"
#include "gradus/server/store/sqlite/witness.h"

namespace gradus::store {

// The database of a data folder. Threads share one connection, and one sync: whichever is first in
// the queue runs the writes of all that are waiting, in one transaction. If that meets damage or a
// full disk, it repairs the database or makes room in the log, and runs them once more.
class SqliteDatabase final : public Database {
 public:
  // `lock` is that of the folder, which must have a database in today's format.
  static absl::StatusOr<std::unique_ptr<SqliteDatabase>> Open(const Path& folder, FileSystem& files,
                                                              LockFile lock, bool is_damaged);
  ~SqliteDatabase() override;

  void WriteEach(IndexedJob job, std::span<absl::Status> results) override;
  absl::Status Read(Job job) override;
  absl::Status Note(std::span<const CommitNote> notes) override;
  absl::Status Erase() override;
  absl::Status CheckWritable(bool after_failure) override;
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

  SqliteDatabase(Path folder, FileSystem& files, LockFile lock)
      : folder_(std::move(folder)), files_(files), lock_(std::move(lock)) {}

  void RunInTurn(Waiter& self);

  // Only the first in the queue may call these.
  absl::Status RunGroup(Waiter& leader);
  absl::Status Transact(const std::vector<Waiter*>& group, bool may_retry);
  absl::Status Connect();
  absl::Status Repair(const absl::Status& damage);
  absl::Status Checkpoint(bool erase_log);

  const Path folder_;
  FileSystem& files_;
  const LockFile lock_;
  std::unique_ptr<Sqlite> connection_;  // It is null after a repair has failed half way.
  std::atomic<std::shared_ptr<Witness>> witness_;
  // A repair reads the whole database, so one that has failed is not tried again at once.
  absl::Status repair_failure_;
  std::chrono::steady_clock::time_point next_repair_;
  // This is made in advance, since there may be no memory when it is needed.
  const absl::Status interrupted_ = core::Error(kStoreFailed, "the store ran out of memory");
  std::mutex mutex_;
  std::deque<Waiter*> queue_;
};

}  // namespace gradus::store
