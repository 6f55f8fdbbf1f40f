#pragma once

#include <Eigen/Core>
#include <string>
#include <string_view>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

struct Dataset {
  Eigen::MatrixXd features;          // A row for each example.
  std::vector<int> labels;           // Indices into `classes`.
  std::vector<std::string> classes;  // They are sorted, by value if they are numbers.
};

// Reads a table of numbers with a label in its last column. Titles and a header above it are
// skipped. So is a first column that the header leaves unnamed, which is how R and pandas save row
// names. A missing value, or text that could be read in two ways, is an error that names the line.
absl::StatusOr<Dataset> ParseDataset(std::string_view text);

}  // namespace gradus::cli
