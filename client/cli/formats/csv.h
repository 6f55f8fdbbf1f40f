// Delimited text, split into rows and cells by Boost.Tokenizer.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// The text of one row. It is one line, unless a quoted cell holds a line break.
struct CsvRecord {
  size_t line;  // Where it starts, counted from 1.
  std::string text;
};

struct CsvRow {
  size_t line;
  std::vector<std::string> cells;  // They are unquoted and trimmed, and the last is not empty.
  size_t width = 0;                // It counts the empty cells at the end too.
  bool starts_with_quote = false;
  bool has_space_after_comma = false;
};

// Gives the records that are not blank. A quotation mark that is never closed is an error.
absl::StatusOr<std::vector<CsvRecord>> SplitRecords(std::string_view text);

// Gives the rows that have anything in them. A separator of ' ' stands for any run of white space.
std::vector<CsvRow> SplitCells(const std::vector<CsvRecord>& records, char separator);

// Whether the text begins with what a spreadsheet saves for a formula that failed, such as #DIV/0!.
bool StartsWithErrorCell(std::string_view text);
// Whether a cell is how R, pandas, a spreadsheet or a database writes a value that is missing.
bool IsMissing(const std::string& cell);

// Whether the cells are 0, 1, 2 and so on, as pandas names columns.
bool CountsColumns(std::span<const std::string> cells);
// Whether the first cells of the rows count up from 0 or from 1, as an index does. There must be a
// row.
bool CountsRows(std::span<const CsvRow> rows);

// Whether `separator` splits most of the first records.
bool SplitsMostRecords(const std::vector<CsvRecord>& records, char separator);

}  // namespace gradus::cli
