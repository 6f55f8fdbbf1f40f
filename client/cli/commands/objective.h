// An objective that another program computes.

#pragma once

#include <string>
#include <vector>

#include "gradus/client/cli/formats/numbers.h"
#include "gradus/v1/step.pb.h"

namespace gradus::cli {

// Says what such a program reads and prints.
std::string HelpOnCommand();

// Runs `command` once, with no shell, and reads what it prints.
absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Eigen::VectorXd& point, uint64_t step, v1::Want want);

}  // namespace gradus::cli
