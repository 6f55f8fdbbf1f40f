// An objective that another program computes.

#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "gradus/client/cli/formats/numbers.h"
#include "gradus/v1/step.pb.h"

namespace gradus::cli {

// Says what such a program reads and prints.
std::string HelpOnCommand();

// What only the command of a job has.
struct JobPlace {
  uint32_t number = 0;
  std::string folder;        // If it is set, the command runs there.
  pid_t group = 0;           // If it is set, the command joins this process group.
  bool errors_fail = false;  // Exit codes 1 to 124 then mean that the objective is undefined.
};

// Runs `command` once, with no shell, and reads what it prints. Residuals or a Jacobian come in
// the place of the gradient.
absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Eigen::VectorXd& point, uint64_t step, v1::Want want,
                                        const JobPlace& job = {});

}  // namespace gradus::cli
