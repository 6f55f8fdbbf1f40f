#pragma once

#include <atomic>
#include <chrono>
#include <deque>

#include "gradus/client/cli/load/load_session.h"
#include "gradus/client/cli/load/stats.h"

namespace gradus::cli {

using Clock = std::chrono::steady_clock;

// When each phase of a load test begins. All its threads share one.
struct Timeline {
  Clock::time_point warmup_start;
  Clock::time_point measure_start;
  Clock::time_point end;
  const std::atomic<bool>& interrupted;
  std::atomic<uint64_t> steps = 0;  // The total so far, for the progress line.
};

// One thread of a load test. It steps its sessions in turn.
template <class Scalar>
class LoadThread {
 public:
  // `phase`, in [0, 1), spreads the threads of an open loop over the time between calls.
  void Run(const LoadPlan& plan, Timeline& timeline, double phase);

  std::deque<LoadSession<Scalar>> sessions;
  std::optional<uint32_t> worker;
  // The workers of a session share this. Rank 0 sets it, so that all stop after the same round.
  std::shared_ptr<std::atomic<uint64_t>> last_step;
  Stats stats;

 private:
  // Sends one step or one batch, and gives the number of steps that succeeded.
  uint64_t SendCall(const LoadPlan& plan, Clock::time_point& sent, Clock::time_point& answered);
  void RecordError(const absl::Status& status);

  // The sessions, in the order of their next steps. One that meets an error is dropped.
  std::deque<LoadSession<Scalar>*> queue_;
};

}  // namespace gradus::cli
