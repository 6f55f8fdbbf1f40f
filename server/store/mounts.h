// A data folder is safe on a network filesystem, provided that the lock which keeps a second server
// out reaches the other machines, and that a sync reaches the file server's disk.

#pragma once

#include <istream>

#include "gradus/server/store/file_system.h"

namespace gradus::store {

// Refuses a folder on a filesystem that is known, by its type or its options, to lack either.
absl::Status CheckMountOf(const Path& folder);
// The same, given the folder's real path and the text of /proc/self/mounts.
absl::Status CheckMountOf(const Path& folder, std::istream& mounts);

}  // namespace gradus::store
