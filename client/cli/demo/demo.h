// The two halves of `gradus demo`.
#pragma once

#include <string>
#include <vector>

#include "gradus/client/cli/commands/command.h"

namespace gradus::cli {

// Runs each method down Rosenbrock's valley, and ranks them by the steps that they took.
absl::Status Race(const Context& context);

struct FitOptions {
  std::string path;
  std::string method = "lbfgs";
  std::vector<std::string> assignments;  // Each is name=value.
};

// Fits logistic regression to a table, and reports on the fit.
absl::Status Fit(const Context& context, const FitOptions& options);

}  // namespace gradus::cli
