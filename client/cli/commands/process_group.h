// A process group for commands, none of whose processes outlives this program by long.

#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>

#include "gradus/core/base/error.h"

namespace gradus::cli {

// Its leader is a shell that waits on a pipe from this process. When that closes, as it does even
// at a SIGKILL, the leader sends the group SIGTERM, and SIGKILL after the grace.
class ProcessGroup {
 public:
  // A scheduler that sends SIGTERM waits at least ten seconds before it kills.
  static constexpr std::chrono::seconds kGrace{3};

  static absl::StatusOr<std::shared_ptr<ProcessGroup>> Start();

  ProcessGroup() = default;
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() { End(); }

  pid_t id() const { return leader_; }
  bool has_ended() const { return pipe_ < 0; }
  void End();

 private:
  pid_t leader_ = 0;
  int pipe_ = -1;
};

}  // namespace gradus::cli
