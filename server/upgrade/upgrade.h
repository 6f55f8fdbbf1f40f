// Opens a store, after bringing one that release 0.1 wrote to today's format. An upgrade is all or
// nothing: if it fails or is killed, the old store is whole, and the next start begins again.
#pragma once

#include <memory>
#include <string>

#include "gradus/server/store/store.h"

namespace gradus::upgrade {

absl::StatusOr<std::unique_ptr<store::Store>> OpenOrUpgradeSqlite(
    const store::Path& folder, store::FileSystem& files = store::SystemFiles());

absl::StatusOr<std::unique_ptr<store::Store>> OpenOrUpgradePostgres(const std::string& url);

}  // namespace gradus::upgrade
