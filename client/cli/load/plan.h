#pragma once

#include <optional>
#include <string>

#include "gradus/v1/session.pb.h"

namespace gradus::cli {

// What `gradus load` is to do.
struct LoadPlan {
  enum class Mode : uint8_t { kStream, kUnary, kBatch };

  v1::SessionSpec spec;
  v1::DataType wire_type = v1::DATA_TYPE_FLOAT32;
  int64_t dimension = 1000;
  int sessions = 1;
  Mode mode = Mode::kStream;
  int batch_size = 64;
  int concurrency = 16;  // For unary calls and batches. A stream has a thread to itself.
  int workers = 0;       // In rounds, for each session.
  int rows = 0;          // In each step, if the spec has a row size.
  double warmup_seconds = 1;
  double seconds = 10;
  std::optional<double> rate;  // Steps a second. Unset: each step as soon as the last is answered.
  bool verify = false;
};

}  // namespace gradus::cli
