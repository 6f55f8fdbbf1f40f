#pragma once

#include <string>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::cli {

struct Finished {
  int exit_code = 0;
  std::string output;
};

// Runs `command`, with no shell, on `input`, and with `variables` (NAME=value) in its environment.
// Its standard error is ours. Failing to start, and death by a signal, are errors.
absl::StatusOr<Finished> RunCommand(std::vector<std::string> command, const std::string& input,
                                    std::vector<std::string> variables);

}  // namespace gradus::cli
