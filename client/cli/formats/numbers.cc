#include "gradus/client/cli/formats/numbers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <regex>

#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {

std::optional<double> ParseNumber(std::string word) {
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

absl::Status Numbers::Expect(size_t count, std::string_view meaning) const {
  if (values.size() == count) return absl::OkStatus();
  std::string where = "it has none";
  if (values.size() > count) {
    where = fmt::format("the first one too many is on line {}", lines[count]);
  } else if (!values.empty()) {
    where = fmt::format("they end on line {}", lines.back());
  }
  return core::Error(core::kWrongLength, "expected {} numbers ({}) but found {}; {}", count,
                     meaning, values.size(), where);
}

absl::StatusOr<Numbers> ParseNumbers(std::string_view text) {
  GRADUS_ASSIGN_OR_RETURN(const auto lines, SplitLines(text));
  Numbers numbers;
  for (size_t line = 1; line <= lines.size(); ++line) {
    for (const auto part :
         absl::StrSplit(lines[line - 1], absl::ByAnyChar(" \t\v\f;"), absl::SkipEmpty())) {
      const std::string word(part);
      // In "1,5, 2,5" the last comma of a word is plainly a separator, and the first is in doubt.
      if (CommaMayBeInNumber(word.ends_with(',') ? word.substr(0, word.size() - 1) : word)) {
        return core::Error(core::kBadRequest,
                           "line {}: the comma in {} could be a separator or a decimal point; use "
                           "'.' in numbers and white space between them",
                           line, core::Quote(word));
      }
      for (const auto field : absl::StrSplit(word, ',', absl::SkipEmpty())) {
        const std::optional<double> value = ParseNumber(std::string(field));
        if (!value) {
          return core::Error(core::kBadRequest, "line {}: {} is not a number", line,
                             core::Quote(std::string(field)));
        }
        numbers.values.push_back(*value);
        numbers.lines.push_back(line);
      }
    }
  }
  return numbers;
}

absl::StatusOr<Eigen::VectorXd> ReadVector(const std::string& path) {
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const absl::StatusOr<Numbers> numbers = ParseNumbers(text);
  GRADUS_RETURN_IF_ERROR(WithContext(path, numbers.status()));
  if (numbers->values.empty()) return core::Error(core::kWrongLength, "{} holds no numbers", path);
  return Eigen::VectorXd::Map(numbers->values.data(), std::ssize(numbers->values));
}

absl::StatusOr<TextEvaluation> ParseEvaluation(std::string_view text, Eigen::Index dimension,
                                               bool has_value) {
  GRADUS_ASSIGN_OR_RETURN(const Numbers numbers, ParseNumbers(text));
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
