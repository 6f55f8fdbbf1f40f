#pragma once

#include <filesystem>
#include <memory>

#include "gradus/server/store/database.h"

namespace gradus::store {

// The database in `folder`, for this process alone. It makes the folder, private to this user, and
// the tables if they are missing. `vfs` names a SQLite VFS; tests inject faults there.
absl::StatusOr<std::unique_ptr<Database>> OpenSqlite(const std::filesystem::path& folder,
                                                     const char* vfs = nullptr);

// Copies the store in `folder`, which may be in use, into a new data folder.
absl::Status BackUpSqlite(const std::filesystem::path& folder, const std::filesystem::path& target);

// A database that other servers may share. It makes the tables if they are missing.
absl::StatusOr<std::unique_ptr<Database>> OpenPostgres(const std::string& url);

}  // namespace gradus::store
