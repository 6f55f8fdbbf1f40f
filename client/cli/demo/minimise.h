#pragma once

#include <functional>

#include "gradus/client/cli/command.h"

namespace gradus::cli {

// Gives the value at `x`, and writes the gradient.
using Objective = std::function<double(const Eigen::VectorXd& x, Eigen::VectorXd& gradient)>;

struct Outcome {
  v1::Progress progress;
  Eigen::VectorXd solution;
  double value = 0;  // At the solution.
  double seconds = 0;
};

// Runs a session to its end, showing progress, and leaves nothing on the server.
absl::StatusOr<Outcome> Minimise(const Client& client, v1::SessionSpec spec,
                                 const Eigen::VectorXd& start, const Objective& objective);

}  // namespace gradus::cli
