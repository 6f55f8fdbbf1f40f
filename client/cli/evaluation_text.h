#pragma once

#include <string_view>

#include "gradus/client/cli/command.h"

namespace gradus::cli {

struct TextEvaluation {
  Eigen::VectorXd gradient;
  Report report;
};

// An evaluation as a program prints it: the value, then the gradient; with no value if
// it is a product. A NaN among them, or alone, means that the objective is undefined at the point.
absl::StatusOr<TextEvaluation> ParseEvaluation(std::string_view text, Eigen::Index dimension,
                                               bool has_value);

}  // namespace gradus::cli
