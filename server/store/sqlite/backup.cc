#include "gradus/server/store/sqlite/backup.h"

#include <unistd.h>

#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/folder.h"

namespace gradus::store {
namespace {

// Copies the segments that `database` names.
absl::Status CopySegments(Sql& database, const Path& folder, const Path& target) {
  GRADUS_ASSIGN_OR_RETURN(const auto ids, Segments::NamedBy(database));
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(Segments::FolderIn(target)));
  for (const uint64_t id : ids) {
    const Path from = Segments::FileIn(folder, id);
    const Path to = Segments::FileIn(target, id);
    std::error_code error;
    std::filesystem::copy_file(from, to, std::filesystem::copy_options::overwrite_existing, error);
    // A session that has lost a segment is as damaged in the copy as it is here, and no other is.
    if (error && access(from.c_str(), F_OK) != 0 && errno == ENOENT) continue;
    errno = error.value();
    if (error) return SystemFailure("copy", from);
    GRADUS_ASSIGN_OR_RETURN(const auto copy, SystemFiles().Open(to));
    GRADUS_RETURN_IF_ERROR(copy->Sync());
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

}  // namespace

absl::Status MakeFolderForCopy(const Path& target) {
  for (const Path& part : {DatabaseIn(target), LogIn(target), WitnessIn(target),
                           target / "gradus.db-journal", target / "gradus.db.repaired"}) {
    if (access(part.c_str(), F_OK) != 0) continue;
    return absl::AlreadyExistsError(
        fmt::format("{} already holds a store, or part of one ({}); name a new folder",
                    target.string(), part.filename().string()));
  }
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(target));
  return SystemFiles().Remove(NewDatabaseIn(target));
}

absl::Status PublishCopy(const Path& target, uint64_t version) {
  GRADUS_RETURN_IF_ERROR(SystemFiles().Rename(NewDatabaseIn(target), DatabaseIn(target)));
  GRADUS_RETURN_IF_ERROR(SystemFiles().SyncFolder(target));
  // The witness shows that there was a store here, whatever becomes of the database.
  return version == 1 ? absl::OkStatus() : Witness::Open(target, SystemFiles(), {}).status();
}

absl::Status BackUpSqlite(const Path& folder, const Path& target) {
  GRADUS_ASSIGN_OR_RETURN(HeldFolder source, HoldFolder(folder));
  GRADUS_RETURN_IF_ERROR(MakeFolderForCopy(target));
  if (source.version == 1) {
    if (source.image.is_log_damaged() || source.image.is_cut_short())
      return NeedsSalvage(folder, "part of it is missing or unreadable");
    GRADUS_RETURN_IF_ERROR(CopyFormat1(folder, target));
    return PublishCopy(target, source.version);
  }
  GRADUS_RETURN_IF_ERROR(CheckStoreVersion(source.version, folder.string()));
  // The rows are copied as a repair copies them, so the backup has no damage that it does not know
  // of.
  GRADUS_RETURN_IF_ERROR(BuildDatabase(NewDatabaseIn(target), SystemFiles(), [&](Sql& sql) {
    GRADUS_ASSIGN_OR_RETURN(const Recovery recovery,
                            RecoverRows(source.image, source.testimony, sql));
    if (!recovery.is_complete) return NeedsSalvage(folder, "whole sessions may be missing");
    return CopySegments(sql, folder, target);
  }));
  return PublishCopy(target, source.version);
}

}  // namespace gradus::store
