// A data folder holds one server's store: a SQLite database and its segments. docs/storage.md
// describes the files.

#pragma once

#include <memory>

#include "gradus/server/store/sqlite/connection.h"
#include "gradus/server/store/sqlite/recover.h"
#include "gradus/server/store/store.h"

namespace gradus::store {

// Opens the store in `folder`, for this process alone. It makes the folder, private to this user,
// and the store if they are missing, and it repairs a database that is damaged.
absl::StatusOr<std::unique_ptr<Store>> OpenSqlite(const Path& folder,
                                                  FileSystem& files = SystemFiles());

// The rest are parts that opening shares with upgrades, backups and salvage.

inline Path LockIn(const Path& folder) { return folder / "gradus.lock"; }
absl::StatusOr<LockFile> LockDataFolder(const Path& folder);

// A store as another process reads it, whether or not a server is using it.
struct HeldFolder {
  LockFile hold;  // See HoldForBackup.
  Testimony testimony;
  PageImage image;
  uint64_t version;
};
absl::StatusOr<HeldFolder> HoldFolder(const Path& folder);

// A database is built under this name, so that one which is half made is never taken for a store.
inline Path NewDatabaseIn(const Path& folder) { return folder / "gradus.db.new"; }
// This empty file is in a backup or a salvage until that is whole.
inline Path UnfinishedMarkIn(const Path& folder) { return folder / "gradus.unfinished"; }
absl::Status CheckIsFinished(const Path& folder);
// Makes a database at `path`, in place of any that is there, and has `fill` write its rows.
absl::Status BuildDatabase(const Path& path, FileSystem& files, Database::Job fill);
// Builds the new database of `folder`, with its segments, from the sessions that `fill` commits.
absl::Status BuildStore(const Path& folder, FileSystem& files,
                        absl::FunctionRef<absl::Status(Store&)> fill);

// Removes what BuildStore has left. The folder must have no store of today's format.
absl::Status RemoveNewFiles(const Path& folder, FileSystem& files);

// Builds a database from the rows that are sound, which FinishRepair then puts in place. It refuses
// if sessions may be missing without trace, since a script would start such a one again.
absl::Status RebuildDatabase(const Path& folder, FileSystem& files);
// It does nothing unless a rebuilt database is waiting.
absl::Status FinishRepair(const Path& folder, FileSystem& files);
// Removes the files that a repair has replaced.
absl::Status RemoveDamagedCopy(const Path& folder, FileSystem& files);

// The error for a store that the server cannot repair by itself.
absl::Status NeedsSalvage(const Path& folder, std::string_view fault);

}  // namespace gradus::store
