// The data folder: its files, its tables and their version. docs/storage.md describes them.
#pragma once

#include <filesystem>
#include <memory>

#include "gradus/server/store/lock_file.h"
#include "gradus/server/store/sqlite.h"

namespace gradus::store {

inline constexpr uint64_t kStoreVersion = 1;

struct SqliteFolder {
  LockFile lock;
  std::unique_ptr<Sqlite> database;
};

// Makes the folder, private to this user, and the tables if they are missing. Refuses a folder that
// another server holds or a newer release wrote.
absl::StatusOr<SqliteFolder> OpenFolder(const std::filesystem::path& folder, const char* vfs);

// Copies the store in `folder`, which may be in use, into a new data folder.
absl::Status Backup(const std::filesystem::path& folder, const std::filesystem::path& target);

}  // namespace gradus::store
