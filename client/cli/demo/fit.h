#pragma once

#include <string>
#include <vector>

#include "gradus/client/cli/command.h"

namespace gradus::cli {

struct FitOptions {
  std::string path;
  std::string method = "lbfgs";
  std::vector<std::string> assignments;
};

// Fits logistic regression to a table, and reports on the fit.
absl::Status Fit(const Context& context, const FitOptions& options);

}  // namespace gradus::cli
