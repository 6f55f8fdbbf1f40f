#pragma once

#include "gradus/client/cli/load/plan.h"
#include "gradus/client/cli/load/tally.h"
#include "gradus/client/options.h"
#include "gradus/core/base/error.h"

namespace gradus::cli {

struct LoadResult {
  Tally tally;
  double seconds = 0;  // That were measured.
  bool interrupted = false;
};

// Creates the sessions, warms up, measures, and deletes them, on Ctrl-C too.
absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan, const ClientOptions& options);

}  // namespace gradus::cli
