// An objective that another program computes.

#pragma once

#include <sys/types.h>

#include <functional>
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
  std::string folder;  // If it is set, the command runs there.
  bool leads_group =
      false;  // The command gets a process group, so that a signal can reach its children.
  bool errors_fail = false;  // Any exit code but 0 then means that the objective is undefined.
  // It is told the command's process id when that has started, and 0 when it has ended.
  std::function<void(pid_t)> on_process = [](pid_t /*id*/) {};
};

// Runs `command` once, with no shell, and reads what it prints. Residuals or a Jacobian come in
// the place of the gradient.
absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Eigen::VectorXd& point, uint64_t step, v1::Want want,
                                        const JobPlace& job = {});

}  // namespace gradus::cli
