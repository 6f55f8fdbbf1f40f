#include "gradus/server/store/sqlite/group_commit.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

namespace gradus::store {

void GroupCommit::WriteEach(IndexedJob job, std::span<absl::Status> results) {
  Waiter self{.job = job, .results = results, .writes = true};
  RunInTurn(self);
}

absl::Status GroupCommit::Read(Job job) {
  absl::Status result;
  const auto read = [job](size_t /*index*/, Sql& sql) { return job(sql); };
  Waiter self{.job = read, .results = {&result, 1}, .writes = false};
  RunInTurn(self);
  return result;
}

void GroupCommit::RunInTurn(Waiter& self) {
  std::unique_lock lock(mutex_);
  queue_.push_back(&self);
  self.wake.wait(lock, [&] { return self.done || queue_.front() == &self; });
  if (self.done) return;
  self.in_group = true;
  lock.unlock();

  // The queue moves on even if a job throws.
  absl::Status outcome = interrupted_;
  const absl::Cleanup finish = [&] {
    if (self.writes && !outcome.ok()) database_->RollBack();
    lock.lock();
    for (Waiter* waiter : queue_) {
      if (!waiter->in_group) continue;
      // A job's refusal may rest on a neighbour's write, which a failed commit has undone.
      if (!outcome.ok()) std::ranges::fill(waiter->results, outcome);
      waiter->done = true;
      waiter->wake.notify_one();
    }
    std::erase_if(queue_, [](const Waiter* waiter) { return waiter->done; });
    if (!queue_.empty()) queue_.front()->wake.notify_one();
  };
  outcome = RunGroup(self);
}

absl::Status GroupCommit::RunGroup(Waiter& leader) {
  if (!leader.writes) return leader.job(0, *database_);
  std::vector<Waiter*> group;
  {
    const std::lock_guard lock(mutex_);
    for (Waiter* waiter : queue_) {
      if (waiter->writes) group.emplace_back(waiter)->in_group = true;
    }
  }
  return Transact(group);
}

absl::Status GroupCommit::Transact(const std::vector<Waiter*>& group) {
  GRADUS_RETURN_IF_ERROR(database_->Run("BEGIN IMMEDIATE"));
  const bool alone = group.size() == 1 && group[0]->results.size() == 1;
  for (Waiter* waiter : group) {
    for (size_t i = 0; i < waiter->results.size(); ++i) {
      if (!alone) GRADUS_RETURN_IF_ERROR(database_->Run("SAVEPOINT job"));
      const absl::Status& result = waiter->results[i] = waiter->job(i, *database_);
      // If SQLite has abandoned the whole transaction, the savepoint is gone with it.
      if (!result.ok() && (alone || !database_->Run("ROLLBACK TO job").ok())) return result;
      if (!alone) GRADUS_RETURN_IF_ERROR(database_->Run("RELEASE job"));
    }
  }
  return database_->Run("COMMIT");
}

// It frees a few pages at a time, so that others get their turns.
absl::Status GroupCommit::Shrink(bool however_little) {
  constexpr uint64_t kPagesAtOnce = 256;
  GRADUS_ASSIGN_OR_RETURN(const uint64_t free_pages, ReadNumber("PRAGMA freelist_count"));
  if (free_pages < kPagesAtOnce && !however_little) return absl::OkStatus();
  const std::string vacuum = fmt::format("PRAGMA incremental_vacuum({})", kPagesAtOnce);
  for (uint64_t freed = 0; freed < free_pages; freed += kPagesAtOnce) {
    GRADUS_RETURN_IF_ERROR(Write([&](Sql& sql) { return sql.RunScript(vacuum); }));
  }
  return Read([](Sql& sql) { return sql.Run("PRAGMA wal_checkpoint(TRUNCATE)"); });
}

}  // namespace gradus::store
