// Lists of numbers, as programs in any language print them.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// Reads one number, in C's notation or Fortran's (1.5D+00, 1.5-100). It may be NaN or infinite.
std::optional<double> ParseNumber(std::string word);

// Whether a word with a comma could be one number: 1,5 or 1,234.5 or 1.234,5.
bool CommaMayBeInNumber(const std::string& word);

// A few characters of Fortran's notation could otherwise ask for any amount of memory.
inline constexpr size_t kMostRepeatedNumbers = 200'000'000;

// Cuts a line at the first '#' that begins a word and is no spreadsheet's error.
void RemoveComment(std::string& line);

struct Numbers {
  struct Line {
    size_t number;  // It is counted from 1.
    size_t count;   // It counts the values up to the end of this line.
  };

  std::vector<double> values;
  std::vector<Line> lines;
  ptrdiff_t open_brackets = 0;
  size_t first_marked = 0;  // This is the index of the value that R last marked with [1].

  absl::Status AddLine(std::string text, size_t line, size_t most);
  // Refuses any other count. `meaning` says what the numbers should have been.
  absl::Status Expect(size_t count, std::string_view meaning) const;
};

// Reads numbers that are separated by white space or semicolons, and may be in brackets. Commas
// separate them too, except that one which could be part of a number is an error. '#' starts a
// comment. Repeats such as 3*0.5 may bring the count up to `most`.
absl::StatusOr<Numbers> ParseNumbers(std::string_view text, size_t most = kMostRepeatedNumbers);
absl::StatusOr<Numbers> ParseNumbers(std::span<const std::string> lines,
                                     size_t most = kMostRepeatedNumbers);

// Whether the text ends in a fraction with nothing after it, as "1.25" is what is left of 1.25e-07.
bool MayEndInsideNumber(std::string_view text);

// An evaluation of the objective, as a program has printed it.
struct TextEvaluation {
  std::optional<double> value;
  Eigen::VectorXd gradient;
  bool undefined = false;  // If this is true, there is no value and no gradient.
};

// Reads the value, if `has_value`, and then the gradient or the product. A NaN among them, or
// alone, means that the objective is undefined at the point.
absl::StatusOr<TextEvaluation> ParseEvaluation(std::string_view text, Eigen::Index dimension,
                                               bool has_value);

// Writes one number a line, in the fewest digits that read back to the same bits.
std::string FormatVector(const Eigen::VectorXd& values);

}  // namespace gradus::cli
