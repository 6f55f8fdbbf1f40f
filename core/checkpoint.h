// A run as bytes: the server's snapshots and exports, and Optimizer::Save. See docs/storage.md.
#pragma once

#include <string>

#include "gradus/core/reader.h"
#include "gradus/core/record.h"
#include "gradus/core/run.h"

namespace gradus::core {

inline constexpr uint32_t kCheckpointVersion = 1;

struct Checkpoint {
  Run run;
  std::string annex;  // Whatever the writer keeps beside the run. Core does not look inside.
};

Record WriteCheckpoint(const Run& run, const std::string& annex);

// Reads to the end of the input.
absl::StatusOr<Checkpoint> ReadCheckpoint(Reader& reader);

}  // namespace gradus::core
