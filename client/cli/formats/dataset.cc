#include "gradus/client/cli/formats/dataset.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "gradus/client/cli/formats/cells.h"
#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {
namespace {

using Rows = std::span<const CellRow>;

constexpr size_t kMostClasses = 100;

std::optional<double> CellNumber(std::string cell) {
  std::ranges::replace(cell, ',', '.');
  return ParseNumber(std::move(cell));
}

bool IsNumber(const std::string& cell) { return CellNumber(cell).has_value(); }

// Whether a row at the top is a title or a header. One that is mostly numbers is data, so that a
// slip in the first row is reported and not skipped.
bool IsHeading(const CellRow& row, const CellRow& last) {
  const std::vector<std::string>& cells = row.cells;
  const auto numbers = static_cast<size_t>(std::count_if(cells.begin(), cells.end() - 1, IsNumber));
  if (numbers == 0 || (2 * numbers < cells.size() - 1 && cells.size() != last.cells.size()))
    return true;
  // Columns that are named by numbers: years above a column of numeric labels, or 0, 1, 2, ...
  if (!IsNumber(cells.back()) && IsNumber(last.cells.back())) return true;
  const size_t first = cells[0].empty() ? 1 : 0;
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return cells.size() > 3;
}

// Commas in cells are decimal points only if no cell has a '.', and some cell cannot be thousands.
absl::Status CheckDecimalMarks(Rows rows) {
  std::optional<std::pair<size_t, std::string>> comma;
  bool has_point = false;
  bool surely_decimal = false;
  for (const CellRow& row : rows) {
    for (const std::string& cell : std::span(row.cells).first(row.cells.size() - 1)) {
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
  std::map<size_t, size_t> widths;
  for (const CellRow& row : rows) ++widths[row.cells.size()];
  const size_t width =
      std::ranges::max_element(widths, {}, [](auto it) { return it.second; })->first;
  if (width < first_column + 2) {
    return core::Error(core::kBadRequest,
                       "it needs at least one column of numbers, then the label");
  }
  for (const CellRow& row : rows) {
    if (row.cells.size() == width) continue;
    return core::Error(core::kBadRequest, "line {} has {} cells, where most rows have {}", row.line,
                       row.cells.size(), width);
  }
  dataset.features.resize(std::ssize(rows), static_cast<Eigen::Index>(width - first_column - 1));
  for (Eigen::Index i = 0; i < dataset.features.rows(); ++i) {
    for (Eigen::Index j = 0; j < dataset.features.cols(); ++j) {
      const std::string& cell = rows[i].cells[first_column + j];
      dataset.features(i, j) = CellNumber(cell).value_or(NAN);
      if (std::isfinite(dataset.features(i, j))) continue;
      return core::Error(core::kBadRequest, "line {}, column {}: {} is not a finite number",
                         rows[i].line, first_column + j + 1, core::Quote(cell));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadLabels(Rows rows, Dataset& dataset) {
  // "1" and "1.0" are one class, as are "Yes" and "yes".
  const auto key = [](const CellRow& row) {
    const double number = CellNumber(row.cells.back()).value_or(NAN);
    return std::isfinite(number) ? std::pair(std::string(), number)
                                 : std::pair(absl::AsciiStrToLower(row.cells.back()), 0.0);
  };
  const bool numeric = key(rows[0]).first.empty();
  std::map<std::pair<std::string, double>, int> classes;
  for (const CellRow& row : rows) {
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
  for (const CellRow& row : rows) dataset.labels.push_back(classes[key(row)]);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Dataset> ParseDataset(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const std::vector<CellRow> all, SplitCells(text));
  Rows rows = all;
  size_t first_column = 0;
  for (; !rows.empty() && IsHeading(rows[0], all.back()); rows = rows.subspan(1)) {
    const bool unnamed_first =
        rows[0].cells[0].empty() && rows[0].cells.size() == all.back().cells.size();
    first_column = unnamed_first ? 1 : 0;
  }
  if (rows.empty())
    return core::Error(core::kBadRequest, "it has no rows of numbers followed by a label");
  GRADUS_RETURN_IF_ERROR(CheckDecimalMarks(rows));
  Dataset dataset;
  GRADUS_RETURN_IF_ERROR(ReadFeatures(rows, first_column, dataset));
  GRADUS_RETURN_IF_ERROR(ReadLabels(rows, dataset));
  return dataset;
}

}  // namespace gradus::cli
