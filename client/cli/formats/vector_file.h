// A vector in a file, as people type one and as NumPy, pandas, R and spreadsheets save one.

#pragma once

#include <Eigen/Core>
#include <string>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// Reads a .npy file or text, in row-major order. In text, a title, a header and row names are
// skipped. A first column that could be either row names or numbers is an error.
absl::StatusOr<std::vector<double>> ParseVector(std::string_view bytes);

// Reads such a file, which must have at least one number.
absl::StatusOr<Eigen::VectorXd> ReadVector(const std::string& path);

}  // namespace gradus::cli
