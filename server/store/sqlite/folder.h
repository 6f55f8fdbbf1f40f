// A data folder holds one server's store: a SQLite database and its segments. docs/storage.md
// describes the files.

#pragma once

#include <memory>

#include "gradus/server/store/sqlite/connection.h"
#include "gradus/server/store/store.h"

namespace gradus::store {

// Opens the store in `folder`, for this process alone. It makes the folder, private to this user,
// and the tables if they are missing.
absl::StatusOr<std::unique_ptr<Store>> OpenSqlite(const Path& folder,
                                                  FileSystem& files = SystemFiles());

// Copies the store in `folder`, which may be in use, into a new data folder.
absl::Status BackUpSqlite(const Path& folder, const Path& target);

// The upgrade of an older store is made of the same parts as OpenSqlite.

inline Path DatabaseIn(const Path& folder) { return folder / "gradus.db"; }

absl::StatusOr<LockFile> LockDataFolder(const Path& folder);

// Gives the format version of a database in `folder`, or 0 if it has no tables yet.
absl::StatusOr<uint64_t> ReadVersion(Sqlite& database, const Path& folder);

absl::Status CreateTables(Sqlite& database);

}  // namespace gradus::store
