#pragma once

#include <optional>

#include "gradus/client/cli/load/stats.h"
#include "gradus/client/options.h"
#include "gradus/core/base/error.h"
#include "gradus/v1/session.pb.h"

namespace gradus::cli {

// What `gradus load` is to do.
struct LoadPlan {
  enum class Mode : uint8_t { kStream, kUnary, kBatch };

  v1::SessionSpec spec;
  // If this is false, the method needs a real objective and not just any gradient.
  bool element_wise = true;
  v1::DataType wire_type = v1::DATA_TYPE_FLOAT32;
  int64_t dimension = 1000;
  int sessions = 1;
  Mode mode = Mode::kStream;
  int batch_size = 64;
  int concurrency = 16;  // Threads for unary calls and batches. A stream has a thread to itself.
  int workers = 0;       // How many workers step each session in rounds; 0 for no rounds.
  int rows = 0;          // How many rows each step names, if the spec has a row size.
  double warmup_seconds = 1;
  double seconds = 10;
  // Steps a second. If it is unset, each step is sent as soon as the last is answered.
  std::optional<double> rate;
  bool verify = false;
};

struct LoadResult {
  Stats stats;
  double seconds = 0;  // The length of the measurement, without the warm-up.
  bool interrupted = false;
};

// Creates the sessions, warms up, measures, and deletes them, on Ctrl-C too.
absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan, const ClientOptions& options);

}  // namespace gradus::cli
