#include "gradus/client/cli/formats/numbers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <regex>

#include "gradus/client/cli/formats/csv.h"
#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {

std::optional<double> ParseNumber(std::string word) {
  // Microsoft's older C library prints 1.#INF, -1.#IND and 1.#QNAN.
  if (const size_t mark = word.find("1.#"); mark == 0 || (mark == 1 && word[0] == '-')) {
    if (word.compare(mark, 6, "1.#INF") == 0) return mark == 0 ? HUGE_VAL : -HUGE_VAL;
    if (word.compare(mark, 6, "1.#IND") == 0 || word.find("NAN") == mark + 4) return NAN;
  }
  if (word.find_first_of("xX") == std::string::npos) {
    const size_t letter = word.find_first_of("dD");
    const size_t sign = word.find_last_of("+-");
    if (letter != std::string::npos) word[letter] = 'e';
    // Fortran drops the letter to make room for a third digit of exponent.
    if (sign != std::string::npos && sign > 0 && sign + 4 == word.size() &&
        absl::ascii_isdigit(word[sign - 1]) && word.find('.') < sign) {
      word.insert(sign, 1, 'e');
    }
  }
  char* end = nullptr;
  const double value = std::strtod(word.c_str(), &end);
  if (word.empty() || end != word.c_str() + word.size()) return std::nullopt;
  return value;
}

bool CommaMayBeInNumber(const std::string& word) {
  static const std::regex kOneNumber(
      R"([-+]?(\d+,\d+|\d{1,3}(,\d{3})+(\.\d*)?|\d{1,3}(\.\d{3})+,\d+)([eEdD][-+]?\d+)?)");
  constexpr size_t kLongestNumber = 100;  // A far longer word overflows std::regex's stack.
  return word.find(',') != std::string::npos && word.size() <= kLongestNumber &&
         std::regex_match(word, kOneNumber);
}

void RemoveComment(std::string& line) {
  for (size_t place = line.find('#'); place < line.size(); place = line.find('#', place + 1)) {
    const bool begins_word =
        place == 0 || std::string_view(" \t],;").find(line[place - 1]) != std::string_view::npos;
    if (begins_word && !StartsWithErrorCell(std::string_view(line).substr(place)))
      line.resize(place);
  }
}

namespace {

// Adds one field of a list: a number, or Fortran's count and number, such as 3*0.5.
absl::Status AddField(const std::string& field, size_t line, size_t most,
                      std::vector<double>& values) {
  const size_t star = field.find('*');
  size_t count = 1;
  const std::optional<double> value =
      ParseNumber(star == std::string::npos ? field : field.substr(star + 1));
  if (!value || (star != std::string::npos &&
                 (!absl::SimpleAtoi(field.substr(0, star), &count) || count == 0)))
    return core::Error(core::kBadRequest, "line {}: {} is not a number", line, core::Quote(field));
  if (count > 1 && count > most - std::min(most, values.size())) {
    return core::Error(core::kWrongLength,
                       "line {}: {} makes more than the {} numbers that there may be", line,
                       core::Quote(field), most);
  }
  values.insert(values.end(), count, *value);
  return absl::OkStatus();
}

absl::Status CheckNoFieldIsEmpty(const std::string& text, size_t line) {
  char before = ',';
  bool is_missing = false;
  for (const char c : text) {
    if (absl::ascii_isspace(c)) continue;
    const bool is_separator = c == ',' || c == ';';
    // Empty cells at the end of a line are only a spreadsheet's padding.
    if (is_missing && !is_separator)
      return core::Error(core::kBadRequest,
                         "line {}: a number is missing before or between separators", line);
    is_missing = is_missing || (is_separator && (before == ',' || before == ';'));
    before = c;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Numbers::Expect(size_t count, std::string_view meaning) const {
  if (values.size() == count) return absl::OkStatus();
  std::string where = "it has none";
  if (values.size() > count) {
    where = fmt::format("the first one too many is on line {}",
                        std::ranges::upper_bound(lines, count, {}, &Line::count)->number);
  } else if (!values.empty()) {
    where = fmt::format("they end on line {}", lines.back().number);
  }
  return core::Error(core::kWrongLength, "expected {} numbers ({}) but found {}; {}", count,
                     meaning, values.size(), where);
}

absl::Status Numbers::AddLine(std::string text, size_t line, size_t most) {
  RemoveComment(text);
  // R begins each line with the place of its first number, as in "[1] 1.5 2.5".
  if (const size_t close = text.find("] "); close != std::string::npos && text.rfind('[') < close) {
    const std::string mark(absl::StripAsciiWhitespace(text.substr(0, close)));
    const bool has_numbers = text.find_first_of("0123456789", close) != std::string::npos;
    if (has_numbers && mark == "[1") first_marked = values.size();
    if (has_numbers && mark == fmt::format("[{}", values.size() - first_marked + 1))
      text.erase(0, close + 1);
  }
  open_brackets += std::ranges::count(text, '[') - std::ranges::count(text, ']');
  const bool is_list = open_brackets > 0 || text.find(']') != std::string::npos;
  std::ranges::replace_if(text, [](char c) { return c == '[' || c == ']'; }, ' ');
  GRADUS_RETURN_IF_ERROR(CheckNoFieldIsEmpty(text, line));
  for (const auto part : absl::StrSplit(text, absl::ByAnyChar(" \t\v\f;"), absl::SkipEmpty())) {
    const std::string word(part);
    // In "1,5, 2,5" the last comma of a word is plainly a separator, and the first is in doubt.
    if (!is_list && CommaMayBeInNumber(word.substr(0, word.find_last_not_of(',') + 1))) {
      return core::Error(core::kBadRequest,
                         "line {}: the comma in {} could be a separator or a decimal point; use "
                         "'.' in numbers and white space between them",
                         line, core::Quote(word));
    }
    for (const auto field : absl::StrSplit(word, ',', absl::SkipEmpty()))
      GRADUS_RETURN_IF_ERROR(AddField(std::string(field), line, most, values));
  }
  if (values.size() > (lines.empty() ? 0 : lines.back().count))
    lines.push_back({line, values.size()});
  return absl::OkStatus();
}

absl::StatusOr<Numbers> ParseNumbers(std::span<const std::string> lines, size_t most) {
  Numbers numbers;
  for (size_t i = 0; i < lines.size(); ++i)
    GRADUS_RETURN_IF_ERROR(numbers.AddLine(lines[i], i + 1, most));
  if (numbers.open_brackets == 0) return numbers;
  return core::Error(core::kBadRequest,
                     "line {}: the brackets do not match, so the list may be cut short",
                     numbers.lines.empty() ? 1 : numbers.lines.back().number);
}

absl::StatusOr<Numbers> ParseNumbers(std::string_view text, size_t most) {
  GRADUS_ASSIGN_OR_RETURN(const auto lines, SplitLines(text));
  return ParseNumbers(lines, most);
}

bool MayEndInsideNumber(std::string_view text) {
  const std::string_view last_word = text.substr(text.find_last_of(" \t\r\n,;]") + 1);
  return last_word.find_first_of(".eEdD") != std::string_view::npos;
}

absl::StatusOr<TextEvaluation> ParseEvaluation(std::string_view text, Eigen::Index dimension,
                                               bool has_value) {
  GRADUS_ASSIGN_OR_RETURN(const Numbers numbers, ParseNumbers(text, dimension + 1));
  const std::vector<double>& values = numbers.values;
  const bool undefined =
      std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  const Eigen::Index first = has_value ? 1 : 0;
  if (!undefined || values.size() > 1) {
    GRADUS_RETURN_IF_ERROR(numbers.Expect(first + dimension, has_value
                                                                 ? "the value, then the gradient"
                                                                 : "the product, with no value"));
  }
  if (undefined) return TextEvaluation{.undefined = true};
  return TextEvaluation{.value = has_value ? std::optional(values[0]) : std::nullopt,
                        .gradient = Eigen::VectorXd::Map(values.data() + first, dimension)};
}

std::string FormatVector(const Eigen::VectorXd& values) {
  return fmt::format("{}\n", fmt::join(values.data(), values.data() + values.size(), "\n"));
}

}  // namespace gradus::cli
