#pragma once

#include <filesystem>
#include <memory>

#include "gradus/server/store/store.h"

namespace gradus::store {

// The store in `folder`, for this process alone. `vfs` names a SQLite VFS; tests inject faults
// there.
absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::filesystem::path& folder,
                                                       const char* vfs = nullptr);

}  // namespace gradus::store
