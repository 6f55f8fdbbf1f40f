#include "gradus/client/cli/formats/dataset.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "gradus/client/cli/formats/csv.h"
#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {
namespace {

using Rows = std::span<const CsvRow>;

constexpr size_t kMostClasses = 100;
constexpr size_t kFewRows = 10;  // In fewer, a pattern may well be there by chance.

// Reads a cell as a number, taking a comma for a decimal point. CheckDecimalMarks says if that is
// safe.
std::optional<double> CellNumber(std::string cell) {
  if (cell.ends_with(',')) return std::nullopt;
  std::ranges::replace(cell, ',', '.');
  return ParseNumber(std::move(cell));
}

bool IsNumber(const std::string& cell) { return CellNumber(cell).has_value(); }

bool IsWholeNumber(const std::string& cell) {
  return IsNumber(cell) && cell.find_first_not_of("+-0123456789") == std::string::npos;
}

std::span<const std::string> AllButLabel(const CsvRow& row) {
  return std::span(row.cells).first(row.cells.size() - 1);
}

// Whether the cells could be years or wavelengths that name the columns.
bool AreNumbersInOrder(std::span<const std::string> cells) {
  std::vector<double> numbers;
  for (const std::string& cell : cells.subspan(cells[0].empty() ? 1 : 0)) {
    const std::optional<double> number = CellNumber(cell);
    if (!number) return false;
    numbers.push_back(*number);
  }
  return std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end() ||
         std::ranges::adjacent_find(numbers, std::less_equal()) == numbers.end();
}

// Whether a row at the top is a title or a header. A row that is mostly numbers or missing values
// is data, so that a mistake in the first row is reported and not skipped.
bool IsHeading(const CsvRow& row, const CsvRow& last) {
  const std::vector<std::string>& cells = row.cells;
  const auto features = AllButLabel(row);
  const auto numbers = static_cast<size_t>(std::ranges::count_if(features, IsNumber));
  if (cells.size() != last.cells.size() && 2 * numbers < features.size()) return true;
  if (numbers == 0) return features.empty() || !std::ranges::all_of(features, IsMissing);
  // The columns may be named by numbers, such as years, if the name of the label is plainly no
  // label.
  if (!IsNumber(cells.back()) && !IsMissing(cells.back()) && IsNumber(last.cells.back()))
    return cells.size() != last.cells.size() || !IsNumber(cells[0]) || AreNumbersInOrder(features);
  return cells.size() > 3 && CountsColumns(std::span(cells).subspan(cells[0].empty() ? 1 : 0));
}

// Refuses a first row that may be a header: years above labels that are words, or 0, 1, 2.
absl::Status CheckFirstRowIsData(Rows rows) {
  const std::string& label = rows[0].cells.back();
  const auto features = AllButLabel(rows[0]);
  const bool is_label_unique = std::ranges::none_of(rows.subspan(1), [&](const CsvRow& row) {
    return absl::EqualsIgnoreCase(row.cells.back(), label);
  });
  const bool others_have_fractions = std::ranges::none_of(rows.subspan(1), [](const CsvRow& row) {
    return std::ranges::all_of(AllButLabel(row), IsWholeNumber);
  });
  const bool may_be_header =
      CountsColumns(rows[0].cells)
          ? is_label_unique || others_have_fractions
          : is_label_unique && !IsNumber(label) && !IsMissing(label) && AreNumbersInOrder(features);
  if (rows.size() < kFewRows || !may_be_header) return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "line {} could be a header or a row with the label {}; start the file "
                     "with a header whose names are not numbers",
                     rows[0].line, core::Quote(label));
}

absl::Status CheckWidths(Rows rows) {
  std::map<size_t, size_t> counts;
  for (const CsvRow& row : rows) ++counts[row.cells.size()];
  const size_t usual =
      std::ranges::max_element(counts, {}, [](auto it) { return it.second; })->first;
  for (const CsvRow& row : rows) {
    if (row.cells.size() == usual) continue;
    return core::Error(core::kBadRequest, "line {} has {} cells, where most rows have {}", row.line,
                       row.cells.size(), usual);
  }
  return absl::OkStatus();
}

// Says whether the first column holds row names, under a header that is one name short. That is how
// R's write.table saves them. The header may also be a title, or may have lost a name.
absl::StatusOr<bool> HasRowNames(const CsvRow& header, Rows rows) {
  std::set<std::string> names;
  bool all_words = true;
  bool all_whole = true;
  bool all_quoted = true;
  bool count_from_one = true;
  for (const CsvRow& row : rows) {
    const std::string& name = row.cells[0];
    if (!names.insert(name).second) return false;
    all_words = all_words && !IsNumber(name);
    all_whole = all_whole && IsWholeNumber(name);
    all_quoted = all_quoted && row.starts_with_quote;
    count_from_one = count_from_one && name == std::to_string(names.size());
  }
  if (all_words || (all_whole && (all_quoted || count_from_one))) return true;
  if (!all_whole) return false;
  return core::Error(core::kBadRequest,
                     "line {} has {} names for {} columns, so the first column could be row names "
                     "or a feature; name it, or leave it out",
                     header.line, header.cells.size(), rows[0].cells.size());
}

// Says whether the first column of a table with no header holds row names.
absl::StatusOr<bool> HasBareRowNames(Rows rows) {
  if (rows[0].cells.size() < 3 || rows.size() < kFewRows || !CountsRows(rows)) return false;
  if (rows[0].starts_with_quote) return true;
  return core::Error(core::kBadRequest,
                     "line {}: the first column counts the rows, so it could be row names or a "
                     "feature; name it in a header, or leave it out",
                     rows[0].line);
}

// Gives the index of the first column of features. Before it come empty columns and row names.
// `header` is the heading just above the rows, or null.
absl::StatusOr<size_t> FindFirstFeature(const CsvRow* header, Rows rows, char separator) {
  const size_t width = rows[0].cells.size();
  size_t first = 0;
  while (std::ranges::all_of(rows, [&](const CsvRow& row) { return row.cells[first].empty(); }))
    ++first;
  if (header == nullptr) {
    GRADUS_ASSIGN_OR_RETURN(const bool has_row_names, HasBareRowNames(rows));
    return has_row_names ? 1 : first;
  }
  const size_t names = header->cells.size();
  if (names == width) {
    if (header->cells[first].empty()) ++first;
    // pandas gives an index such a name when it has read a table and saved it again.
    while (first < width && header->cells[first].starts_with("Unnamed: 0")) ++first;
    return first;
  }
  // A title has the commas of a sentence, and a header may leave its last names empty.
  const bool is_title = names < 2 || names > width || header->cells[0].starts_with('#') ||
                        (header->has_space_after_comma && !rows[0].has_space_after_comma);
  if (is_title || header->width == rows[0].width) return first;
  if (names + 1 == width) {
    GRADUS_ASSIGN_OR_RETURN(const bool has_row_names, HasRowNames(*header, rows));
    if (has_row_names) return 1;
  }
  if (separator == ',' && 2 * names >= width && std::ranges::all_of(rows, [](const CsvRow& row) {
        return std::ranges::all_of(AllButLabel(row), IsWholeNumber);
      })) {
    return core::Error(
        core::kBadRequest,
        "line {} has {} names for {} columns, so some commas could be decimal points; "
        "name every column, and write numbers with '.'",
        header->line, names, width);
  }
  return first;
}

// Commas in cells are decimal points only if no cell has a '.', and some cell cannot be thousands.
absl::Status CheckDecimalMarks(Rows rows, size_t first_column) {
  std::optional<std::pair<size_t, std::string>> comma;
  bool has_point = false;
  bool surely_decimal = false;
  for (const CsvRow& row : rows) {
    for (const std::string& cell : AllButLabel(row).subspan(first_column)) {
      has_point = has_point || cell.find('.') != std::string::npos;
      if (!CommaMayBeInNumber(cell)) continue;
      if (!comma) comma.emplace(row.line, cell);
      surely_decimal =
          surely_decimal || cell.size() - cell.rfind(',') != 4 || cell.starts_with("0,");
    }
  }
  if (!comma || (surely_decimal && !has_point)) return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "line {}: the comma in {} could be a decimal point or mark thousands; write "
                     "numbers with '.' and no grouping",
                     comma->first, core::Quote(comma->second));
}

absl::Status ReadFeatures(Rows rows, size_t first_column, Dataset& dataset) {
  const size_t width = rows[0].cells.size();
  dataset.features.resize(std::ssize(rows), static_cast<Eigen::Index>(width - first_column - 1));
  for (Eigen::Index i = 0; i < dataset.features.rows(); ++i) {
    for (Eigen::Index j = 0; j < dataset.features.cols(); ++j) {
      const std::string& cell = rows[i].cells[first_column + j];
      dataset.features(i, j) = CellNumber(cell).value_or(NAN);
      if (std::isfinite(dataset.features(i, j))) continue;
      return core::Error(core::kBadRequest, "line {}, column {}: {} is {}", rows[i].line,
                         first_column + j + 1, core::Quote(cell),
                         cell.empty() || IsMissing(cell)
                             ? "a missing value; fill it in, or remove the row"
                             : "not a finite number");
    }
  }
  return absl::OkStatus();
}

absl::Status ReadLabels(Rows rows, Dataset& dataset) {
  for (const CsvRow& row : rows) {
    const std::string& label = row.cells.back();
    if (IsMissing(label)) {
      return core::Error(
          core::kBadRequest,
          "line {}: the label {} marks a missing value; remove the row, or rename the class",
          row.line, core::Quote(label));
    }
    if (label.find('\n') != std::string::npos) {
      return core::Error(core::kBadRequest,
                         "line {}: a quotation mark in the label is not closed on that line",
                         row.line);
    }
  }
  // "1" and "1.0" are one class, as are "Yes" and "yes".
  const auto key = [](const CsvRow& row) {
    const double number = CellNumber(row.cells.back()).value_or(NAN);
    return std::isfinite(number) ? std::pair(std::string(), number)
                                 : std::pair(absl::AsciiStrToLower(row.cells.back()), 0.0);
  };
  const bool numeric = key(rows[0]).first.empty();
  std::map<std::pair<std::string, double>, int> classes;
  for (const CsvRow& row : rows) {
    if (classes.emplace(key(row), 0).first->first.first.empty() == numeric) continue;
    return core::Error(core::kBadRequest,
                       "line {}: the label {} is {}a number, unlike that on line {}", row.line,
                       core::Quote(row.cells.back()), numeric ? "not " : "", rows[0].line);
  }
  if (classes.size() < 2 || classes.size() > kMostClasses) {
    return core::Error(core::kBadRequest,
                       "the last column has {} different labels; it needs 2 to {}", classes.size(),
                       kMostClasses);
  }
  if (classes.size() > 2 && 2 * classes.size() > rows.size()) {
    return core::Error(
        core::kBadRequest,
        "the last column has {} different values in {} rows, so it does not look like a label",
        classes.size(), rows.size());
  }
  for (auto& [name, index] : classes) {
    index = static_cast<int>(dataset.classes.size());
    dataset.classes.push_back(numeric ? fmt::format("{}", name.second) : name.first);
  }
  for (const CsvRow& row : rows) dataset.labels.push_back(classes[key(row)]);
  return absl::OkStatus();
}

absl::StatusOr<Dataset> ReadTable(const std::vector<CsvRecord>& records, char separator) {
  const std::vector<CsvRow> all = SplitCells(records, separator);
  Rows rows = all;
  const CsvRow* header = nullptr;
  // The header is the last heading, unless one above it names every column, as above a row of
  // units.
  for (; !rows.empty() && IsHeading(rows[0], all.back()); rows = rows.subspan(1)) {
    const auto is_full = [&](const CsvRow& row) {
      return row.cells.size() == all.back().cells.size();
    };
    if (header == nullptr || !is_full(*header) || is_full(rows[0]) || header->has_space_after_comma)
      header = rows.data();
  }
  if (rows.empty())
    return core::Error(core::kBadRequest, "it has no rows of numbers followed by a label");
  GRADUS_RETURN_IF_ERROR(CheckWidths(rows));
  GRADUS_ASSIGN_OR_RETURN(const size_t first_column, FindFirstFeature(header, rows, separator));
  if (rows[0].cells.size() < first_column + 2) {
    return core::Error(core::kBadRequest,
                       "it needs at least one column of numbers, then the label");
  }
  if (header == nullptr || header->cells.size() + 1 < rows[0].cells.size())
    GRADUS_RETURN_IF_ERROR(CheckFirstRowIsData(rows));
  GRADUS_RETURN_IF_ERROR(CheckDecimalMarks(rows, first_column));
  Dataset dataset;
  GRADUS_RETURN_IF_ERROR(ReadFeatures(rows, first_column, dataset));
  GRADUS_RETURN_IF_ERROR(ReadLabels(rows, dataset));
  return dataset;
}

}  // namespace

absl::StatusOr<Dataset> ParseDataset(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const std::vector<CsvRecord> records, SplitRecords(text));
  // These three are never part of a number, so a table that has them is separated by them.
  for (const char separator : {'\t', ';', '|'}) {
    if (SplitsMostRecords(records, separator)) return ReadTable(records, separator);
  }
  absl::StatusOr<Dataset> by_spaces = ReadTable(records, ' ');
  if (!SplitsMostRecords(records, ',')) return by_spaces;
  absl::StatusOr<Dataset> by_commas = ReadTable(records, ',');
  if (!by_spaces.ok()) return by_commas;
  if (!by_commas.ok()) return by_spaces;
  return core::Error(
      core::kBadRequest,
      "line {}: in {}, the separator could be the comma or the space; save the table "
      "with semicolons or tabs",
      records.back().line, core::Quote(records.back().text));
}

}  // namespace gradus::cli
