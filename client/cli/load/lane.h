#pragma once

#include <atomic>
#include <chrono>
#include <deque>

#include "gradus/client/cli/load/subject.h"
#include "gradus/client/cli/load/tally.h"

namespace gradus::cli {

using Clock = std::chrono::steady_clock;

// What all the lanes of a load test share.
struct Course {
  Clock::time_point warm_from;
  Clock::time_point measure_from;
  Clock::time_point end;
  const std::atomic<bool>& interrupted;
  std::atomic<uint64_t> steps = 0;  // For the progress line.
};

// One thread's part of a load test: its sessions, stepped in turn.
template <class Scalar>
class Lane {
 public:
  // `phase`, in [0, 1), spreads the lanes of an open loop over the time between calls.
  void Run(const LoadPlan& plan, Course& course, double phase);

  std::deque<Subject<Scalar>> subjects;
  std::optional<uint32_t> worker;
  // Shared by the workers of a session. Rank 0 sets it, so that all stop after the same round.
  std::shared_ptr<std::atomic<uint64_t>> last_step;
  Tally tally;

 private:
  // Gives the steps that succeeded.
  uint64_t Call(const LoadPlan& plan, Clock::time_point& sent, Clock::time_point& answered);
  void NoteError(const absl::Status& status);

  std::deque<Subject<Scalar>*> turns_;  // A session leaves after an error.
};

}  // namespace gradus::cli
