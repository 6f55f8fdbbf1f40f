#pragma once

#include <absl/functional/function_ref.h>

#include "gradus/server/store/file_system.h"

namespace gradus::store {

// Copies the store in `folder`, which may be in use, into a new data folder.
absl::Status BackUpSqlite(const Path& folder, const Path& target);

// Makes a store in `target`, which must have no part of one yet. `build` writes its new database,
// and any segments. No server will open the folder unless this has finished.
absl::Status MakeCopy(const Path& target, uint64_t version,
                      absl::FunctionRef<absl::Status()> build);

}  // namespace gradus::store
