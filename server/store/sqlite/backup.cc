#include "gradus/server/store/sqlite/backup.h"

#include <unistd.h>

#include <fstream>

#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/checked_vfs.h"
#include "gradus/server/store/sqlite/folder.h"

namespace gradus::store {
namespace {

absl::Status CopyFile(File& from, const Path& path) {
  GRADUS_ASSIGN_OR_RETURN(const size_t size, from.Size());
  GRADUS_ASSIGN_OR_RETURN(const auto to, SystemFiles().Create(path, std::max<size_t>(size, 1)));
  std::string piece(std::min(size, size_t{1} << 20), '\0');
  for (size_t offset = 0; offset < size; offset += piece.size()) {
    GRADUS_ASSIGN_OR_RETURN(const size_t count, from.Read(offset, piece));
    GRADUS_RETURN_IF_ERROR(to->Write(offset, {piece.data(), count}));
  }
  return to->Sync();
}

// Copies the segments that `database` names. A session that has lost one is as damaged in the copy
// as it is here.
absl::Status CopySegments(Sql& database, const Path& folder, const Path& target) {
  GRADUS_ASSIGN_OR_RETURN(const auto ids, Segments::NamedBy(database));
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(Segments::FolderIn(target)));
  for (const uint64_t id : ids) {
    GRADUS_ASSIGN_OR_RETURN(const auto from,
                            OpenIfThere(SystemFiles(), Segments::FileIn(folder, id)));
    if (from) GRADUS_RETURN_IF_ERROR(CopyFile(*from, Segments::FileIn(target, id)));
  }
  return SystemFiles().SyncFolder(Segments::FolderIn(target));
}

// A server of release 0.1 knows nothing of the lock for backups, so SQLite must make the copy.
absl::Status CopyFormat1(const Path& folder, const Path& target) {
  GRADUS_ASSIGN_OR_RETURN(const auto from, Sqlite::OpenPlain(DatabaseIn(folder), SystemFiles()));
  GRADUS_ASSIGN_OR_RETURN(const auto to, Sqlite::OpenPlain(NewDatabaseIn(target), SystemFiles()));
  GRADUS_RETURN_IF_ERROR(from->RunScript("PRAGMA busy_timeout = 10000"));
  return from->CopyTo(*to);
}

// SQLite would apply another store's log to the new database.
absl::Status CheckHoldsNoStore(const Path& target) {
  for (const Path& part : {DatabaseIn(target), LogIn(target), WitnessIn(target),
                           target / "gradus.db-journal", target / "gradus.db.repaired"}) {
    if (access(part.c_str(), F_OK) != 0) continue;
    return absl::AlreadyExistsError(
        fmt::format("{} already holds a store, or part of one ({}); name a new folder",
                    target.string(), part.filename().string()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MakeCopy(const Path& target, uint64_t version,
                      absl::FunctionRef<absl::Status()> build) {
  FileSystem& files = SystemFiles();
  if (CheckIsFinished(target).ok()) GRADUS_RETURN_IF_ERROR(CheckHoldsNoStore(target));
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(target));
  GRADUS_ASSIGN_OR_RETURN(const LockFile lock, Lock(LockIn(target), target.string()));
  if (!CheckIsFinished(target).ok()) {
    for (const Path& part : {DatabaseIn(target), LogIn(target), WitnessIn(target)})
      GRADUS_RETURN_IF_ERROR(files.Remove(part));
  }
  if (!std::ofstream(UnfinishedMarkIn(target)))
    return SystemFailure("create", UnfinishedMarkIn(target));
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(target));
  GRADUS_RETURN_IF_ERROR(RemoveNewFiles(target, files));
  if (absl::Status built = build(); !built.ok()) {
    RemoveNewFiles(target, files).IgnoreError();
    return built;
  }
  GRADUS_RETURN_IF_ERROR(files.Rename(NewDatabaseIn(target), DatabaseIn(target)));
  if (version > 1) {
    // The log has its reserve, and the witness shows that there was a store here, whatever becomes
    // of the database.
    GRADUS_RETURN_IF_ERROR(files.Create(LogIn(target), kLogReserveBytes).status());
    GRADUS_RETURN_IF_ERROR(Witness::Open(target, files, {}).status());
  }
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(target));
  GRADUS_RETURN_IF_ERROR(files.Remove(UnfinishedMarkIn(target)));
  return files.SyncFolder(target);
}

absl::Status BackUpSqlite(const Path& folder, const Path& target) {
  GRADUS_ASSIGN_OR_RETURN(HeldFolder source, HoldFolder(folder));
  if (source.version == 1) {
    if (source.image.is_log_damaged() || source.image.is_cut_short())
      return NeedsSalvage(folder, "part of it is missing or unreadable");
    return MakeCopy(target, source.version, [&] { return CopyFormat1(folder, target); });
  }
  GRADUS_RETURN_IF_ERROR(CheckStoreVersion(source.version, folder.string()));
  // The rows are copied as a repair copies them, so the backup has no damage that it does not know
  // of.
  const auto fill = [&](Sql& sql) {
    GRADUS_ASSIGN_OR_RETURN(const Recovery recovery,
                            RecoverRows(source.image, source.testimony, sql));
    if (!recovery.is_complete) return NeedsSalvage(folder, "whole sessions may be missing");
    return CopySegments(sql, folder, target);
  };
  return MakeCopy(target, source.version,
                  [&] { return BuildDatabase(NewDatabaseIn(target), SystemFiles(), fill); });
}

}  // namespace gradus::store
