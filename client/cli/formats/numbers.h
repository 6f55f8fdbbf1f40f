// Lists of numbers, as programs in any language print them.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// Reads one number, in C's notation or Fortran's (1.5D+00, 1.5-100). It may be NaN or infinite.
std::optional<double> ParseNumber(std::string word);

// Whether a word with a comma could be one number: 1,5 or 1,234.5 or 1.234,5.
bool CommaMayBeInNumber(const std::string& word);

struct Numbers {
  std::vector<double> values;
  std::vector<size_t> lines;  // The line of each value, counted from 1.

  // Refuses any other count. `meaning` says what the numbers should have been.
  absl::Status Expect(size_t count, std::string_view meaning) const;
};

// Reads numbers that are separated by white space or semicolons. Commas separate them too, except
// that one which could be part of a number is an error.
absl::StatusOr<Numbers> ParseNumbers(std::string_view text);

// Reads the numbers in a file, which must have at least one.
absl::StatusOr<Eigen::VectorXd> ReadVector(const std::string& path);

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
