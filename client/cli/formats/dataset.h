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
  std::vector<std::string> classes;  // Sorted; by value if they are numbers.
};

// A table of numbers with a label in its last column. Titles and a header above it are skipped, as
// is a first column that the header leaves unnamed, which is how row numbers are saved.
absl::StatusOr<Dataset> ParseDataset(std::string_view text);

}  // namespace gradus::cli
