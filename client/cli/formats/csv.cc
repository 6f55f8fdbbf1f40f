#include "gradus/client/cli/formats/csv.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <boost/tokenizer.hpp>

#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {
namespace {

std::vector<std::string> SplitRecord(const std::string& text, char separator) {
  // CSV has no escape character, so a backslash is ordinary text.
  const boost::escaped_list_separator<char> syntax(
      /*e=*/"", separator == ' ' ? " \t" : std::string(1, separator), /*q=*/"\"");
  std::vector<std::string> cells;
  for (std::string cell : boost::tokenizer<boost::escaped_list_separator<char>>(text, syntax)) {
    absl::StripAsciiWhitespace(&cell);
    if (separator != ' ' || !cell.empty()) cells.push_back(std::move(cell));
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace

absl::StatusOr<std::vector<CsvRecord>> SplitRecords(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const std::vector<std::string> lines, SplitLines(text));
  std::vector<CsvRecord> records;
  bool in_quotes = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (in_quotes) {
      records.back().text += '\n' + lines[i];
    } else if (!absl::StripAsciiWhitespace(lines[i]).empty()) {
      records.push_back({.line = i + 1, .text = lines[i]});
    }
    if (std::ranges::count(lines[i], '"') % 2 == 1) in_quotes = !in_quotes;
  }
  if (!in_quotes) return records;
  return core::Error(core::kBadRequest, "line {}: a quotation mark is never closed",
                     records.back().line);
}

std::vector<CsvRow> SplitCells(const std::vector<CsvRecord>& records, char separator) {
  std::vector<CsvRow> rows;
  for (const auto& [line, text] : records) {
    std::vector<std::string> cells = SplitRecord(text, separator);
    if (!cells.empty()) rows.push_back({line, std::move(cells), text.starts_with('"')});
  }
  return rows;
}

bool SplitsMostRecords(const std::vector<CsvRecord>& records, char separator) {
  constexpr size_t kSample = 200;
  size_t filled = 0;
  size_t split = 0;
  for (size_t i = 0; i < records.size() && filled < kSample; ++i) {
    const size_t cells = SplitRecord(records[i].text, separator).size();
    filled += cells > 0 ? 1 : 0;
    split += cells > 1 ? 1 : 0;
  }
  return 2 * split > filled;
}

}  // namespace gradus::cli
