#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "gradus/core/base/error.h"

namespace gradus::store {

// Held until it is destroyed or the process ends, however that happens.
using LockFile = std::unique_ptr<FILE, int (*)(FILE*)>;

// Claims `what` for this process by locking the file at `path`.
absl::StatusOr<LockFile> Lock(const std::filesystem::path& path, std::string_view what);

}  // namespace gradus::store
