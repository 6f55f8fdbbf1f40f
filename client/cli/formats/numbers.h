// Lists of numbers, as programs in any language print them.
#pragma once

#include <Eigen/Core>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// One number, in C's notation or Fortran's (1.5D+00, 1.5-100). NaN and infinity count.
std::optional<double> ParseNumber(std::string word);

// Whether a word with a comma could be one number: 1,5 or 1,234.5 or 1.234,5.
bool CommaMayBeInNumber(const std::string& word);

struct Numbers {
  std::vector<double> values;
  std::vector<size_t> lines;  // Where each was, from 1.

  // Refuses any other count. `meaning` says what the numbers should have been.
  absl::Status Expect(size_t count, std::string_view meaning) const;
};

// Separated by white space or semicolons, or by commas where they can be nothing else.
absl::StatusOr<Numbers> ParseNumbers(std::string_view text);

// At least one number, from a file.
absl::StatusOr<Eigen::VectorXd> ReadVector(const std::string& path);

// One a line, in the fewest digits that read back to the same bits.
std::string FormatVector(const Eigen::VectorXd& values);

}  // namespace gradus::cli
