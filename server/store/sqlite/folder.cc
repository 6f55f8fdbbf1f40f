// The data folder: its files and their settings. docs/storage.md describes them.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gradus/server/store/open.h"
#include "gradus/server/store/sqlite/group_commit.h"

namespace gradus::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDatabaseFile = "gradus.db";
constexpr uint64_t kApplicationId = 0x47524453;  // "GRDS"

constexpr const char* kSettings = R"(
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA journal_size_limit = 16777216;
  PRAGMA temp_store = MEMORY;
  PRAGMA secure_delete = OFF;
)";

absl::Status SystemFailure(std::string_view action, const fs::path& path) {
  return core::Error(kStoreFailed, "cannot {} {}: {}", action, path.string(),
                     std::generic_category().message(errno));
}

// A new name is safe from a power cut only once the folder that holds it is synced.
absl::Status SyncFolder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  absl::Status status;
  if (descriptor < 0 || fsync(descriptor) != 0) status = SystemFailure("sync", folder);
  if (descriptor >= 0) close(descriptor);
  return status;
}

absl::Status MakePrivateFolder(const fs::path& folder) {
  if (access(folder.c_str(), F_OK) == 0 || folder == folder.root_path()) return absl::OkStatus();
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(folder.parent_path()));
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    return SystemFailure("create", folder);
  return SyncFolder(folder.parent_path());
}

// Whether the database has no tables yet.
absl::StatusOr<bool> CheckVersion(Sqlite& database, const fs::path& folder) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t tables,
                          database.Number("SELECT count(*) FROM sqlite_schema"));
  if (tables == 0) return true;
  GRADUS_ASSIGN_OR_RETURN(const uint64_t application, database.Number("PRAGMA application_id"));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, database.Number("PRAGMA user_version"));
  if (application != kApplicationId) {
    return core::Error(core::kDamaged, "{} is not a Gradus store",
                       (folder / kDatabaseFile).string());
  }
  GRADUS_RETURN_IF_ERROR(CheckStoreVersion(version, folder.string()));
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> OpenSqlite(const fs::path& folder, const char* vfs) {
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(fs::absolute(folder)));
  GRADUS_ASSIGN_OR_RETURN(LockFile lock,
                          Lock(folder / "gradus.lock", "the data folder " + folder.string()));
  GRADUS_ASSIGN_OR_RETURN(auto database, Sqlite::Open(folder / kDatabaseFile, true, vfs));
  GRADUS_ASSIGN_OR_RETURN(const bool fresh, CheckVersion(*database, folder));
  if (fresh) GRADUS_RETURN_IF_ERROR(database->RunScript("PRAGMA auto_vacuum = INCREMENTAL"));
  GRADUS_RETURN_IF_ERROR(database->RunScript(kSettings));
  if (fresh) {
    GRADUS_RETURN_IF_ERROR(database->RunScript(
        fmt::format("BEGIN; {} PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT",
                    Tables("BLOB"), kApplicationId, kStoreVersion)));
  }
  // No one else writes here, so whatever was being staged will never be finished. A full disk must
  // not keep the server from starting.
  database->Run("UPDATE loose SET staged = 0 WHERE staged != 0").IgnoreError();
  return std::make_unique<GroupCommit>(std::move(lock), std::move(database));
}

absl::Status BackUpSqlite(const fs::path& folder, const fs::path& target) {
  if (access((folder / kDatabaseFile).c_str(), F_OK) != 0) {
    return SystemFailure("read", folder / kDatabaseFile);
  }
  const fs::path finished = target / kDatabaseFile;
  if (access(finished.c_str(), F_OK) == 0) {
    return absl::AlreadyExistsError(
        fmt::format("{} already holds a store; name a new folder", target.string()));
  }
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(fs::absolute(target)));
  // Under another name until it is whole, so that an interrupted backup is never taken for one.
  const fs::path partial = target / "gradus.partial";
  {
    GRADUS_ASSIGN_OR_RETURN(const auto from, Sqlite::Open(folder / kDatabaseFile, false));
    GRADUS_ASSIGN_OR_RETURN(const auto to, Sqlite::Open(partial, true));
    GRADUS_RETURN_IF_ERROR(from->RunScript("PRAGMA busy_timeout = 10000"));
    GRADUS_RETURN_IF_ERROR(from->CopyTo(*to));
  }
  if (rename(partial.c_str(), finished.c_str()) != 0) return SystemFailure("create", finished);
  return SyncFolder(target);
}

}  // namespace gradus::store
