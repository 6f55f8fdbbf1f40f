#pragma once

#include "gradus/client/cli/command.h"

namespace gradus::cli {

// Runs each method down Rosenbrock's valley, and ranks them.
absl::Status Race(const Context& context);

}  // namespace gradus::cli
