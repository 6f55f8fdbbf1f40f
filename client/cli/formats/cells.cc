#include "gradus/client/cli/formats/cells.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {
namespace {

std::vector<std::string> SplitLine(const std::string& line, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char c : line) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c != separator || quoted) {
      cells.back() += c;
    } else if (separator != ' ' || !cells.back().empty()) {
      cells.emplace_back();
    }
  }
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

char FindSeparator(const std::vector<std::string>& lines) {
  constexpr size_t kSample = 200;
  for (const char separator : {'\t', ';', '|', ','}) {
    size_t filled = 0;
    size_t split = 0;
    for (size_t i = 0; i < lines.size() && filled < kSample; ++i) {
      const size_t cells = SplitLine(lines[i], separator).size();
      filled += cells > 0 ? 1 : 0;
      split += cells > 1 ? 1 : 0;
    }
    if (2 * split > filled) return separator;
  }
  return ' ';
}

}  // namespace

absl::StatusOr<std::vector<CellRow>> SplitCells(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const auto lines, SplitLines(text));
  const char separator = FindSeparator(lines);
  std::vector<CellRow> rows;
  for (size_t i = 0; i < lines.size(); ++i) {
    std::vector<std::string> cells = SplitLine(lines[i], separator);
    if (!cells.empty()) rows.push_back({.line = i + 1, .cells = std::move(cells)});
  }
  return rows;
}

}  // namespace gradus::cli
