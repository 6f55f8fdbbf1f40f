#include "gradus/client/cli/formats/vector_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <regex>
#include <set>

#include "gradus/client/cli/formats/csv.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {
namespace {

// ---- NumPy's format: https://numpy.org/doc/stable/reference/generated/numpy.lib.format.html

constexpr std::string_view kNpyMagic = "\x93NUMPY";

template <class T>
double ElementAs(std::string_view bytes, bool big_endian) {
  std::array<char, sizeof(T)> ordered{};
  bytes.copy(ordered.data(), ordered.size());
  if (big_endian) std::ranges::reverse(ordered);
  return static_cast<double>(Eigen::numext::bit_cast<T>(ordered));
}

absl::StatusOr<std::vector<double>> ParseNpy(std::string_view bytes) {
  static const std::map<std::string, double (*)(std::string_view, bool)> kReaders{
      {"f8", ElementAs<double>},   {"f4", ElementAs<float>},    {"f2", ElementAs<Eigen::half>},
      {"i8", ElementAs<int64_t>},  {"i4", ElementAs<int32_t>},  {"i2", ElementAs<int16_t>},
      {"i1", ElementAs<int8_t>},   {"u8", ElementAs<uint64_t>}, {"u4", ElementAs<uint32_t>},
      {"u2", ElementAs<uint16_t>}, {"u1", ElementAs<uint8_t>}};
  static const std::regex kHeader(
      R"(\{'descr': '([<>|])(\w(\d))', 'fortran_order': (True|False), 'shape': \(([\d, ]*)\))");
  constexpr size_t kLongestHeader = 1000;
  // The header is a line of text, after the version and the header's length.
  const size_t end = bytes.find('\n', kNpyMagic.size() + 4);
  const std::string header(bytes.substr(0, std::min(end, kLongestHeader)));
  std::smatch found;
  if (end == std::string_view::npos || !std::regex_search(header, found, kHeader) ||
      !kReaders.contains(found[2]))
    return core::Error(core::kBadRequest, "it is a .npy file, but not of an array of real numbers");

  const std::string_view data = bytes.substr(end + 1);
  const size_t width = std::stoi(found[3]);
  std::vector<size_t> shape;
  double count = 1;
  for (const auto length : absl::StrSplit(found.str(5), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(length, &shape.emplace_back())) shape.back() = SIZE_MAX;
    count *= static_cast<double>(shape.back());
  }
  if (count * static_cast<double>(width) != static_cast<double>(data.size())) {
    return core::Error(core::kWrongLength, "its header promises {} numbers, but {} bytes follow",
                       count, data.size());
  }

  const auto read = kReaders.at(found[2]);
  const bool big_endian = found[1] == ">";
  const bool column_major = found[4] == "True";
  std::vector<double> values(data.size() / width);
  for (size_t i = 0; i < values.size(); ++i) {
    // In Fortran's order, the first index changes fastest.
    size_t place = column_major ? 0 : i;
    for (size_t axis = 0, rest = i; column_major && axis < shape.size(); rest /= shape[axis++])
      place = place * shape[axis] + rest % shape[axis];
    values[place] = read(data.substr(i * width), big_endian);
  }
  return values;
}

// ---- Text.

bool IsNumberCell(const std::string& cell) { return ParseNumber(cell).has_value(); }

// Whether a cell is plainly a word, and not a number that has been mistyped or is missing.
bool IsName(const std::string& cell) {
  if (cell.empty() || IsNumberCell(cell) || IsMissing(cell)) return false;
  const bool is_mistyped = cell.find('.') != std::string::npos && IsNumberCell(cell.substr(1));
  // Python shows some numbers inside the names of their types.
  const bool is_wrapped =
      cell.starts_with("np.") || cell.starts_with("array(") || cell.starts_with("tensor(");
  // A word processor makes dashes of minus signs. These are U+2010 to U+203F, and U+2212.
  const bool has_dash = cell.starts_with("\xe2\x80") || cell.starts_with("\u2212");
  return !is_mistyped && !is_wrapped && !has_dash && !absl::ascii_isdigit(cell[0]) &&
         !absl::ascii_ispunct(cell[0]);
}

bool IsFraction(const std::string& cell) { return cell.find_first_of(".eE") != std::string::npos; }

// Whether a table of two columns could be a series with an index, from which rows have been
// dropped.
bool HasSparseIndex(std::span<const CsvRow> rows) {
  std::set<std::string> index;
  return rows.size() > 2 && std::ranges::all_of(rows, [&](const CsvRow& row) {
           return std::ranges::all_of(row.cells[0], absl::ascii_isdigit) &&
                  index.insert(row.cells[0]).second && IsFraction(row.cells.back());
         });
}

// Whether the first row is 0, 1, 2 and so on above fractions, as pandas names columns.
bool MayHaveNumberedHeader(std::span<const CsvRow> rows) {
  const std::vector<std::string>& cells = rows[0].cells;
  return CountsColumns(cells) && cells.size() > 1 && rows.size() > 1 &&
         rows[1].cells.size() == cells.size() && std::ranges::any_of(rows[1].cells, IsFraction);
}

// Takes any title, header and row names out of `lines`.
absl::Status RemoveLabels(std::vector<std::string>& lines) {
  // The first lines show whether there is anything to take out, so that a plain list is read only
  // once.
  const auto split = [&](size_t most_lines) -> absl::StatusOr<std::vector<CsvRow>> {
    const auto some = std::span(lines).first(std::min(most_lines, lines.size()));
    GRADUS_ASSIGN_OR_RETURN(const auto records,
                            SplitRecords(fmt::to_string(fmt::join(some, "\n"))));
    for (const char separator : {'\t', ';', ','}) {
      if (SplitsMostRecords(records, separator)) return SplitCells(records, separator);
    }
    return SplitCells(records, ' ');
  };
  constexpr size_t kSample = 200;
  GRADUS_ASSIGN_OR_RETURN(std::vector<CsvRow> all, split(kSample));
  std::span<const CsvRow> rows = all;

  const CsvRow* header = nullptr;
  const auto is_heading = [&](const CsvRow& row) {
    const std::vector<std::string>& cells = row.cells;
    // pandas leaves the index's name empty, and calls columns 0, 1, 2 and so on.
    if (cells[0].empty())
      return rows.size() > 1 && !rows[1].cells[0].empty() && (cells[1] == "0" || IsName(cells[1]));
    const bool is_named_row = cells.size() == all.back().cells.size() &&
                              IsName(all.back().cells[0]) && IsNumberCell(cells.back());
    const auto numbers = static_cast<size_t>(std::ranges::count_if(cells, IsNumberCell));
    return IsName(cells[0]) && !is_named_row && (numbers <= 1 || 2 * numbers < cells.size()) &&
           (numbers == 0 || cells.size() != all.back().cells.size() || cells.back() == "0");
  };
  for (; rows.size() > 1 && is_heading(rows[0]); rows = rows.subspan(1)) header = rows.data();
  if (rows.empty()) return absl::OkStatus();
  const size_t first_line = rows[0].line;
  const auto width_of = [](const CsvRow& row) { return row.cells.size(); };
  const size_t width = width_of(std::ranges::max(rows, {}, width_of));

  // R's header is one name short, and its row names are in quotes.
  const bool has_row_names =
      width > 1 &&
      (std::ranges::all_of(rows, [](const CsvRow& row) { return IsName(row.cells[0]); }) ||
       (header != nullptr && (header->cells[0].empty() || rows[0].starts_with_quote)));
  if (!has_row_names && width == 2 &&
      (HasSparseIndex(rows) ||
       (rows.size() > 1 && CountsRows(rows) &&
        (rows.size() > 2 || header != nullptr || rows[0].cells[0] == "0")))) {
    return core::Error(core::kBadRequest,
                       "line {}: the first column could be an index or numbers; "
                       "save the file without it",
                       first_line);
  }
  if (header == nullptr && MayHaveNumberedHeader(rows)) {
    return core::Error(core::kBadRequest,
                       "line {} could be a header or numbers; save the file with no header",
                       first_line);
  }
  std::fill_n(lines.begin(), first_line - 1, "");
  if (!has_row_names) return absl::OkStatus();

  GRADUS_ASSIGN_OR_RETURN(all, split(SIZE_MAX));
  std::ranges::fill(lines, "");
  for (const CsvRow& row : all) {
    if (row.cells.size() != width || std::ranges::count(row.cells, "") > 0)
      return core::Error(core::kBadRequest,
                         "line {}: a number is missing, or there is one too many", row.line);
    lines[row.line - 1] = fmt::to_string(fmt::join(std::span(row.cells).subspan(1), " "));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<double>> ParseVector(std::string_view bytes) {
  if (bytes.starts_with(kNpyMagic)) return ParseNpy(bytes);
  GRADUS_ASSIGN_OR_RETURN(std::vector<std::string> lines, SplitLines(bytes));
  std::ranges::for_each(lines, RemoveComment);
  GRADUS_RETURN_IF_ERROR(RemoveLabels(lines));
  for (size_t i = 0; i < lines.size(); ++i) {
    if (absl::StrContains(absl::StripAsciiWhitespace(lines[i]), "\t\t"))
      return core::Error(core::kBadRequest, "line {}: a number may be missing between two tabs",
                         i + 1);
  }
  GRADUS_ASSIGN_OR_RETURN(Numbers numbers, ParseNumbers(lines));
  return std::move(numbers.values);
}

absl::StatusOr<Eigen::VectorXd> ReadVector(const std::string& path) {
  GRADUS_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  const absl::StatusOr<std::vector<double>> values = ParseVector(bytes);
  GRADUS_RETURN_IF_ERROR(WithContext(path, values.status()));
  if (values->empty()) return core::Error(core::kWrongLength, "{} holds no numbers", path);
  return Eigen::VectorXd::Map(values->data(), std::ssize(*values));
}

}  // namespace gradus::cli
