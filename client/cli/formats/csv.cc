#include "gradus/client/cli/formats/csv.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <boost/tokenizer.hpp>
#include <regex>

#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {
namespace {

// A quotation mark in the middle of a cell, such as an inch mark, is text. The tokenizer would take
// it for the start of a quotation, so this character stands in for it meanwhile.
constexpr char kPlainQuote = '\x01';

// Replaces such marks in one line, and follows whether a quotation is open.
std::string HidePlainQuotes(std::string line, bool& in_quotes) {
  constexpr std::string_view kBeforeQuotation = ",;|\t \"";
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] != '"') continue;
    if (in_quotes || i == 0 || kBeforeQuotation.find(line[i - 1]) != std::string_view::npos) {
      in_quotes = !in_quotes;
    } else {
      line[i] = kPlainQuote;
    }
  }
  return line;
}

std::vector<std::string> SplitRecord(const std::string& text, char separator) {
  // CSV has no escape character, so a backslash is ordinary text.
  const boost::escaped_list_separator<char> syntax(
      /*e=*/"", separator == ' ' ? " \t" : std::string(1, separator), /*q=*/"\"");
  std::vector<std::string> cells;
  for (std::string cell : boost::tokenizer<boost::escaped_list_separator<char>>(text, syntax)) {
    absl::StripAsciiWhitespace(&cell);
    std::ranges::replace(cell, kPlainQuote, '"');
    if (separator != ' ' || !cell.empty()) cells.push_back(std::move(cell));
  }
  return cells;
}

// Gives the count of the cells up to the last that is not empty.
size_t CountFilled(const std::vector<std::string>& cells) {
  size_t count = cells.size();
  while (count > 0 && cells[count - 1].empty()) --count;
  return count;
}

}  // namespace

absl::StatusOr<std::vector<CsvRecord>> SplitRecords(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const std::vector<std::string> lines, SplitLines(text));
  std::vector<CsvRecord> records;
  bool in_quotes = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (in_quotes) {
      records.back().text += '\n' + HidePlainQuotes(lines[i], in_quotes);
    } else if (!absl::StripAsciiWhitespace(lines[i]).empty()) {
      records.push_back({.line = i + 1, .text = HidePlainQuotes(lines[i], in_quotes)});
    }
  }
  if (!in_quotes) return records;
  return core::Error(core::kBadRequest, "line {}: a quotation mark is never closed",
                     records.back().line);
}

std::vector<CsvRow> SplitCells(const std::vector<CsvRecord>& records, char separator) {
  std::vector<CsvRow> rows;
  for (const auto& [line, text] : records) {
    std::vector<std::string> cells = SplitRecord(text, separator);
    const size_t width = cells.size();
    cells.resize(CountFilled(cells));
    if (cells.empty()) continue;
    rows.push_back({line, std::move(cells), width, text.starts_with('"'),
                    text.find(", ") != std::string::npos});
  }
  return rows;
}

bool StartsWithErrorCell(std::string_view text) {
  // A comment such as "#TODO! fix" goes on with a word.
  static const std::regex kError(
      R"((#(N/A|NV|GETTING_DATA|(¡|¿)?[A-Z/0_]+[!?])|Err:\d{3}) *($|[-+.,;\t#\d]))");
  constexpr size_t kLongestError = 40;
  if (!text.starts_with('#') && !text.starts_with("Err:")) return false;
  return std::regex_search(std::string(text.substr(0, kLongestError)), kError,
                           std::regex_constants::match_continuous);
}

bool IsMissing(const std::string& cell) {
  constexpr auto kMarkers = std::to_array<std::string_view>(
      {"NA", "<NA>", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "\\N", "?", "."});
  return std::ranges::count(kMarkers, cell) > 0 || StartsWithErrorCell(cell);
}

bool CountsColumns(std::span<const std::string> cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return true;
}

bool CountsRows(std::span<const CsvRow> rows) {
  const size_t first = rows[0].cells[0] == "1" ? 1 : 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].cells.size() < 2 || rows[i].cells[0] != std::to_string(first + i)) return false;
  }
  return true;
}

bool SplitsMostRecords(const std::vector<CsvRecord>& records, char separator) {
  constexpr size_t kSample = 200;
  size_t filled = 0;
  size_t split = 0;
  for (size_t i = 0; i < records.size() && filled < kSample; ++i) {
    const size_t cells = CountFilled(SplitRecord(records[i].text, separator));
    filled += cells > 0 ? 1 : 0;
    split += cells > 1 ? 1 : 0;
  }
  return 2 * split > filled;
}

}  // namespace gradus::cli
