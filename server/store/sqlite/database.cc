#include "gradus/server/store/sqlite/database.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "gradus/server/store/sqlite/folder.h"

namespace gradus::store {

absl::StatusOr<std::unique_ptr<SqliteDatabase>> SqliteDatabase::Open(const Path& folder,
                                                                     FileSystem& files,
                                                                     LockFile lock,
                                                                     bool is_damaged) {
  std::unique_ptr<SqliteDatabase> self(new SqliteDatabase(folder, files, std::move(lock)));
  absl::Status status = is_damaged
                            ? core::Error(core::kDamaged, "part of it is missing or unreadable")
                            : self->Connect();
  if (absl::IsDataLoss(status)) status = self->Repair(status);
  GRADUS_RETURN_IF_ERROR(status);
  return self;
}

SqliteDatabase::~SqliteDatabase() {
  if (connection_) Checkpoint(/*erase_log=*/true).IgnoreError();
}

absl::Status SqliteDatabase::Connect() {
  GRADUS_RETURN_IF_ERROR(FinishRepair(folder_, files_));
  GRADUS_ASSIGN_OR_RETURN(const Testimony testimony, Testimony::Read(folder_, files_));
  GRADUS_ASSIGN_OR_RETURN(auto connection, Sqlite::OpenChecked(DatabaseIn(folder_), files_));
  GRADUS_RETURN_IF_ERROR(connection->UseLog());
  if (const std::optional<CommitNote>& last = testimony.last) {
    bool found = false;
    GRADUS_RETURN_IF_ERROR(connection->Query(
        "SELECT uid, revision, headless_writes FROM session_heads, counters WHERE name = $1",
        {last->key}, [&](const Sql::Row& row) {
          found = last->IsIn(row.Bytes(0), row.Unsigned(1), row.Unsigned(2));
        }));
    if (!found) return core::Error(core::kDamaged, "it lacks commits that were acknowledged");
  }
  GRADUS_ASSIGN_OR_RETURN(std::shared_ptr<Witness> witness,
                          Witness::Open(folder_, files_, testimony));
  witness_ = std::move(witness);
  connection_ = std::move(connection);
  // This sets the log's reserve aside, and finishes the erasing of a delete that a crash cut short.
  Checkpoint(/*erase_log=*/true).IgnoreError();
  return absl::OkStatus();
}

absl::Status SqliteDatabase::Repair(const absl::Status& damage) {
  const auto began = std::chrono::steady_clock::now();
  if (began < next_repair_) return repair_failure_;
  spdlog::error("the database is damaged, and will be rebuilt: {}", core::Message(damage));
  connection_.reset();
  repair_failure_ = RebuildDatabase(folder_, files_);
  if (repair_failure_.ok()) return Connect();
  const auto now = std::chrono::steady_clock::now();
  next_repair_ =
      now + std::max<std::chrono::nanoseconds>(10 * (now - began), std::chrono::seconds(1));
  return repair_failure_;
}

absl::Status SqliteDatabase::Checkpoint(bool erase_log) {
  const LockFile no_backup = ExcludeBackups(folder_);
  if (!no_backup) return core::Error(kStoreFailed, "a backup is under way");
  GRADUS_RETURN_IF_ERROR(connection_->Checkpoint(erase_log));
  // The log stays valid until the next write. If it were cut meanwhile, its old pages would be laid
  // over the newer database.
  if (!erase_log) GRADUS_RETURN_IF_ERROR(WriteSomething(*connection_));
  return witness_.load()->OnCheckpoint();
}

void SqliteDatabase::WriteEach(IndexedJob job, std::span<absl::Status> results) {
  Waiter self{.job = job, .results = results, .writes = true};
  RunInTurn(self);
}

absl::Status SqliteDatabase::Read(Job job) {
  absl::Status result;
  const auto read = [job](size_t /*index*/, Sql& sql) { return job(sql); };
  Waiter self{.job = read, .results = {&result, 1}, .writes = false};
  RunInTurn(self);
  return result;
}

void SqliteDatabase::RunInTurn(Waiter& self) {
  std::unique_lock lock(mutex_);
  queue_.push_back(&self);
  self.wake.wait(lock, [&] { return self.done || queue_.front() == &self; });
  if (self.done) return;
  self.in_group = true;
  lock.unlock();

  // The queue moves on even if a job throws.
  absl::Status outcome = interrupted_;
  const absl::Cleanup finish = [&] {
    if (self.writes && !outcome.ok() && connection_) connection_->RollBack();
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

absl::Status SqliteDatabase::RunGroup(Waiter& leader) {
  std::vector<Waiter*> group;
  if (leader.writes) {
    const std::lock_guard lock(mutex_);
    for (Waiter* waiter : queue_) {
      if (waiter->writes) group.emplace_back(waiter)->in_group = true;
    }
  }
  const auto run = [&](bool may_retry) {
    if (!connection_) {
      if (!repair_failure_.ok()) GRADUS_RETURN_IF_ERROR(Repair(repair_failure_));
      if (!connection_) GRADUS_RETURN_IF_ERROR(Connect());
    }
    return leader.writes ? Transact(group, may_retry) : leader.job(0, *connection_);
  };
  absl::Status status = run(/*may_retry=*/true);
  if (!connection_) return status;
  if (absl::IsDataLoss(status)) {
    GRADUS_RETURN_IF_ERROR(Repair(status));
    status = run(/*may_retry=*/false);
  } else if (IsDiskFull(status)) {
    // After a checkpoint the log starts again from the top, where it needs no more of the disk.
    connection_->RollBack();
    Checkpoint(/*erase_log=*/false).IgnoreError();
    status = run(/*may_retry=*/false);
  }

  constexpr int kLongestLog = 1000;  // This is SQLite's own default, in pages.
  if (status.ok() && leader.writes && connection_->pages_in_log() >= kLongestLog) {
    const absl::Status copied = Checkpoint(/*erase_log=*/false);
    if (absl::IsDataLoss(copied)) Repair(copied).IgnoreError();
  }
  return status;
}

absl::Status SqliteDatabase::Transact(const std::vector<Waiter*>& group, bool may_retry) {
  Sqlite& sql = *connection_;
  GRADUS_RETURN_IF_ERROR(sql.Run("BEGIN IMMEDIATE"));
  const bool alone = group.size() == 1 && group[0]->results.size() == 1;
  for (Waiter* waiter : group) {
    for (size_t i = 0; i < waiter->results.size(); ++i) {
      if (!alone) GRADUS_RETURN_IF_ERROR(sql.Run("SAVEPOINT job"));
      const absl::Status& result = waiter->results[i] = waiter->job(i, sql);
      if (may_retry && absl::IsDataLoss(result)) return result;
      // If SQLite has abandoned the whole transaction, the savepoint is gone with it.
      if (!result.ok() && (alone || !sql.Run("ROLLBACK TO job").ok())) return result;
      if (!alone) GRADUS_RETURN_IF_ERROR(sql.Run("RELEASE job"));
    }
  }
  GRADUS_RETURN_IF_ERROR(sql.ReserveDisk());
  return sql.Run("COMMIT");
}

absl::Status SqliteDatabase::Note(std::span<const CommitNote> notes) {
  const absl::Status status = witness_.load()->Add(notes);
  if (!IsDiskFull(status)) return status;
  GRADUS_RETURN_IF_ERROR(Read([this](Sql& /*sql*/) { return Checkpoint(/*erase_log=*/false); }));
  return witness_.load()->Add(notes);
}

// Deleted rows are overwritten with zeros in the database, so only the log still has them.
absl::Status SqliteDatabase::Erase() {
  // A few free pages go back to the file system at a time, so that others get their turns and the
  // log stays within its reserve.
  constexpr uint64_t kPagesAtOnce = 64;
  GRADUS_ASSIGN_OR_RETURN(uint64_t free_pages, ReadNumber("PRAGMA freelist_count"));
  const std::string vacuum = fmt::format("PRAGMA incremental_vacuum({})", kPagesAtOnce);
  for (; free_pages >= kPagesAtOnce / 4; free_pages -= std::min(free_pages, kPagesAtOnce)) {
    if (!Write([&](Sql& sql) { return sql.RunScript(vacuum); }).ok()) break;
  }
  return Read([this](Sql& /*sql*/) {
    GRADUS_RETURN_IF_ERROR(Checkpoint(/*erase_log=*/true));
    return RemoveDamagedCopy(folder_, files_);
  });
}

// The log's reserve would let a small write through on a full disk, so this asks for new space.
absl::Status SqliteDatabase::CheckWritable(bool after_failure) {
  constexpr size_t kLeastRoom = size_t{256} << 10;
  std::error_code unknown;
  if (!after_failure && std::filesystem::space(folder_, unknown).available >= kLeastRoom)
    return absl::OkStatus();
  const Path probe = folder_ / "gradus.probe";
  GRADUS_RETURN_IF_ERROR(files_.Remove(probe));
  absl::Status status = files_.Create(probe, kLeastRoom).status();
  status.Update(files_.Remove(probe));
  return status;
}

}  // namespace gradus::store
