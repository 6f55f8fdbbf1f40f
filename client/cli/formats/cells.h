#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

struct CellRow {
  size_t line;                     // From 1.
  std::vector<std::string> cells;  // Unquoted and trimmed, with no empty ones at the end.
};

// The rows of a delimited file that have anything in them. The separator is the tab, semicolon, bar
// or comma that most lines have, and failing those, white space.
absl::StatusOr<std::vector<CellRow>> SplitCells(std::string_view text);

}  // namespace gradus::cli
