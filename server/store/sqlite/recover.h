// Makes a sound database out of a damaged one. Each row has a checksum of its own, so the rows are
// taken straight from the pages, and no index or inner page of a tree is relied on.

#pragma once

#include <string>
#include <vector>

#include "gradus/server/store/sqlite/page_image.h"
#include "gradus/server/store/sqlite/witness.h"

namespace gradus::store {

struct Recovery {
  size_t damaged_pages = 0;
  size_t sessions = 0;
  // These sessions have lost their heads or their latest commits. Each has a head with no summary.
  std::vector<std::string> lost_keys;
  // If this is false, sessions may be missing of which not even the names are left.
  bool is_complete = true;
};

// Writes the rows of `image` that are sound into the empty tables of `target`.
absl::StatusOr<Recovery> RecoverRows(PageImage& image, const Testimony& testimony, Sql& target);

}  // namespace gradus::store
