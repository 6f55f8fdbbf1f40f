#include "gradus/server/store/sqlite/folder.h"

#include <unistd.h>

#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/group_commit.h"

namespace gradus::store {
namespace {

constexpr uint64_t kApplicationId = 0x47524453;  // "GRDS"

constexpr const char* kSettings = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA journal_size_limit = 16777216;
  PRAGMA temp_store = MEMORY;
  PRAGMA secure_delete = OFF;
)";

// Copies the segments that `database` names.
absl::Status CopySegments(Sqlite& database, const Path& folder, const Path& target) {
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

}  // namespace

absl::StatusOr<LockFile> LockDataFolder(const Path& folder) {
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(folder));
  return Lock(folder / "gradus.lock", "the data folder " + folder.string());
}

absl::StatusOr<uint64_t> ReadVersion(Sqlite& database, const Path& folder) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t tables,
                          database.Number("SELECT count(*) FROM sqlite_schema"));
  if (tables == 0) return 0;
  GRADUS_ASSIGN_OR_RETURN(const uint64_t application, database.Number("PRAGMA application_id"));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (application == kApplicationId && version > 0) return version;
  return core::Error(core::kDamaged, "{} is not a Gradus store", DatabaseIn(folder).string());
}

absl::Status CreateTables(Sqlite& database) {
  return database.RunScript(fmt::format(R"(
      PRAGMA auto_vacuum = INCREMENTAL;
      BEGIN; {}
      CREATE INDEX session_records_by_blob ON session_records (blob_id) WHERE blob_id != 0;
      PRAGMA application_id = {};
      PRAGMA user_version = {};
      COMMIT)",
                                        Tables("BLOB"), kApplicationId, kStoreVersion));
}

absl::StatusOr<std::unique_ptr<Store>> OpenSqlite(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(LockFile lock, LockDataFolder(folder));
  GRADUS_ASSIGN_OR_RETURN(auto connection,
                          Sqlite::Open(DatabaseIn(folder), /*create=*/true, files.sqlite_vfs()));
  // After an upgrade, the database's new name must be safe before any journal is written beside it.
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, ReadVersion(*connection, folder));
  GRADUS_RETURN_IF_ERROR(version == 0 ? CreateTables(*connection)
                                      : CheckStoreVersion(version, folder.string()));
  GRADUS_RETURN_IF_ERROR(connection->RunScript(kSettings));
  // A rollback journal that came back after a power cut would undo the tables of a new database.
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  auto database = std::make_unique<GroupCommit>(std::move(lock), std::move(connection));
  GRADUS_ASSIGN_OR_RETURN(auto segments, Segments::Open(folder, files, *database));
  return std::make_unique<Store>(std::move(database), std::move(segments));
}

absl::Status BackUpSqlite(const Path& folder, const Path& target) {
  if (access(DatabaseIn(folder).c_str(), F_OK) != 0)
    return SystemFailure("read", DatabaseIn(folder));
  if (access(DatabaseIn(target).c_str(), F_OK) == 0) {
    return absl::AlreadyExistsError(
        fmt::format("{} already holds a store; name a new folder", target.string()));
  }
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(target));
  // The copy has another name until it is whole, so an interrupted backup is never taken for one.
  const Path partial = target / "gradus.partial";
  {
    GRADUS_ASSIGN_OR_RETURN(const LockFile hold, Segments::HoldForBackup(folder));
    GRADUS_ASSIGN_OR_RETURN(const auto from, Sqlite::Open(DatabaseIn(folder), /*create=*/false));
    GRADUS_ASSIGN_OR_RETURN(const auto to, Sqlite::Open(partial, /*create=*/true));
    GRADUS_RETURN_IF_ERROR(from->RunScript("PRAGMA busy_timeout = 10000"));
    GRADUS_RETURN_IF_ERROR(from->CopyTo(*to));
    // Format 1 has no segments, and can be backed up before it is upgraded.
    GRADUS_ASSIGN_OR_RETURN(const uint64_t version, ReadVersion(*to, folder));
    if (version > 1) {
      GRADUS_RETURN_IF_ERROR(CheckStoreVersion(version, folder.string()));
      GRADUS_RETURN_IF_ERROR(CopySegments(*to, folder, target));
    }
  }
  GRADUS_RETURN_IF_ERROR(SystemFiles().Rename(partial, DatabaseIn(target)));
  return SystemFiles().SyncFolder(target);
}

}  // namespace gradus::store
