#pragma once

#include "gradus/server/store/file_system.h"

namespace gradus::store {

// Copies the store in `folder`, which may be in use, into a new data folder.
absl::Status BackUpSqlite(const Path& folder, const Path& target);

// Makes the folder for a new store. It refuses one that has any part of a store in it, since SQLite
// would apply another store's log to the new database.
absl::Status MakeFolderForCopy(const Path& target);

// Gives the new database in `target` its name, which makes the copy a store.
absl::Status PublishCopy(const Path& target, uint64_t version);

}  // namespace gradus::store
