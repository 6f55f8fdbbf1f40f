#include "gradus/server/store/sqlite/group_commit.h"

#include <algorithm>

namespace gradus::store {

absl::Status GroupCommit::Enqueue(Job job, bool writes) {
  Waiter self{.job = job, .writes = writes};
  std::unique_lock lock(mutex_);
  queue_.push_back(&self);
  self.wake.wait(lock, [&] { return self.done || queue_.front() == &self; });
  if (self.done) return self.status;

  std::vector<Waiter*> group{&self};
  if (writes) {
    std::copy_if(queue_.begin() + 1, queue_.end(), std::back_inserter(group),
                 [](const Waiter* waiter) { return waiter->writes; });
  }
  lock.unlock();
  absl::Status outcome;
  try {
    outcome = writes ? Transact(group) : job(*database_);
  } catch (const std::bad_alloc&) {  // The queue must move on.
    outcome = core::Error(kStoreFailed, "the store ran out of memory");
  }
  if (writes && !outcome.ok())
    database_->Run("ROLLBACK").IgnoreError();  // SQLite may have already.
  lock.lock();

  for (Waiter* waiter : group) {
    // A refusal may rest on a neighbour's write, which a failed commit has undone.
    if (!outcome.ok()) waiter->status = outcome;
    waiter->done = true;
    waiter->wake.notify_one();
  }
  std::erase_if(queue_, [](const Waiter* waiter) { return waiter->done; });
  if (!queue_.empty()) queue_.front()->wake.notify_one();
  return self.status;
}

absl::Status GroupCommit::Transact(const std::vector<Waiter*>& group) {
  GRADUS_RETURN_IF_ERROR(database_->Run("BEGIN IMMEDIATE"));
  if (group.size() == 1) {
    GRADUS_RETURN_IF_ERROR(group[0]->job(*database_));
    return database_->Run("COMMIT");
  }
  for (Waiter* waiter : group) {
    GRADUS_RETURN_IF_ERROR(database_->Run("SAVEPOINT job"));
    waiter->status = waiter->job(*database_);
    // If SQLite has abandoned the whole transaction, the savepoint is gone with it.
    if (!waiter->status.ok() && !database_->Run("ROLLBACK TO job").ok()) return waiter->status;
    GRADUS_RETURN_IF_ERROR(database_->Run("RELEASE job"));
  }
  return database_->Run("COMMIT");
}

// A few pages at a time, so that others get their turns. Under 1 MiB is not worth the syncs.
absl::Status GroupCommit::Shrink() {
  constexpr uint64_t kPagesAtOnce = 256;
  GRADUS_ASSIGN_OR_RETURN(const uint64_t free_pages, ReadNumber("PRAGMA freelist_count"));
  if (free_pages < kPagesAtOnce) return absl::OkStatus();
  const std::string vacuum = fmt::format("PRAGMA incremental_vacuum({})", kPagesAtOnce);
  for (uint64_t freed = 0; freed < free_pages; freed += kPagesAtOnce) {
    GRADUS_RETURN_IF_ERROR(Write([&](Sql& /*sql*/) { return database_->RunScript(vacuum); }));
  }
  return Read([](Sql& sql) { return sql.Run("PRAGMA wal_checkpoint(TRUNCATE)"); });
}

}  // namespace gradus::store
