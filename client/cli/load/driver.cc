#include "gradus/client/cli/load/driver.h"

#include <absl/synchronization/mutex.h>
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "gradus/client/cli/load/load_thread.h"

namespace gradus::cli {
namespace {

std::atomic<bool> interrupted = false;

// The first signal ends the test in good order, and a second ends the process.
void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

template <class Scalar>
std::deque<LoadThread<Scalar>> AssignSessionsToThreads(const LoadPlan& plan,
                                                       const ClientOptions& options,
                                                       const FixedGradients<Scalar>& gradients) {
  constexpr int kThreadsPerConnection = 64;
  const int per_call = plan.mode == LoadPlan::Mode::kBatch ? plan.batch_size : 1;
  const int groups = plan.mode == LoadPlan::Mode::kStream || plan.workers > 0
                         ? plan.sessions
                         : std::clamp(plan.sessions / per_call, 1, plan.concurrency);
  const std::string prefix = fmt::format("load-{:08x}", std::random_device()());
  std::deque<LoadThread<Scalar>> threads;
  std::vector<Client> clients;
  for (int group = 0; group < groups; ++group) {
    const auto last_step = std::make_shared<std::atomic<uint64_t>>(UINT64_MAX);
    for (int rank = 0; rank < std::max(plan.workers, 1); ++rank) {
      if (threads.size() % kThreadsPerConnection == 0) clients.emplace_back(options);
      LoadThread<Scalar>& thread = threads.emplace_back();
      thread.last_step = last_step;
      if (plan.workers > 0) thread.worker = rank;
      for (int i = group; i < plan.sessions; i += groups) {
        thread.sessions.emplace_back(plan, gradients, clients.back(),
                                     fmt::format("{}-{}", prefix, i));
      }
    }
  }
  return threads;
}

// Runs `work(thread, index)` for all the threads at once, and calls `show_progress` twice a second.
absl::Status RunOnEveryThread(auto& threads, auto work, auto show_progress) {
  std::vector<std::future<absl::Status>> running;
  running.reserve(threads.size());
  for (size_t i = 0; i < threads.size(); ++i)
    running.push_back(std::async(std::launch::async, work, std::ref(threads[i]), i));
  absl::Status status;
  for (auto& result : running) {
    while (result.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout)
      show_progress();
    status.Update(result.get());
  }
  return status;
}

void ShowActivity(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r{}\033[K", text);
}

template <class Scalar>
LoadResult Measure(const LoadPlan& plan, std::deque<LoadThread<Scalar>>& threads) {
  using Seconds = std::chrono::duration<double>;
  const auto after = [start = Clock::now()](double seconds) {
    return start + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
  };
  Timeline timeline{after(0), after(plan.warmup_seconds), after(plan.warmup_seconds + plan.seconds),
                    interrupted};
  RunOnEveryThread(
      threads,
      [&](LoadThread<Scalar>& thread, size_t index) {
        // The workers of a session get the same phase, so that none waits for the others.
        thread.Run(plan, timeline,
                   static_cast<double>(index - thread.worker.value_or(0)) /
                       static_cast<double>(threads.size()));
        return absl::OkStatus();
      },
      [&] {
        const double elapsed = Seconds(Clock::now() - timeline.measure_start).count();
        ShowActivity(elapsed < 0 ? "warming up"
                                 : fmt::format("{:.0f} of {} s  {} steps", elapsed, plan.seconds,
                                               timeline.steps.load()));
      })
      .IgnoreError();

  LoadResult result{
      .seconds = std::max(0.0, Seconds(Clock::now() - timeline.measure_start).count()),
      .interrupted = interrupted};
  for (const LoadThread<Scalar>& thread : threads) result.stats.Add(thread.stats);
  return result;
}

template <class Scalar>
absl::StatusOr<LoadResult> RunTyped(const LoadPlan& plan, const ClientOptions& options) {
  const FixedGradients<Scalar> gradients(plan.rows > 0 ? int64_t{plan.rows} * plan.spec.row_size()
                                                       : plan.dimension);
  auto threads = AssignSessionsToThreads(plan, options, gradients);
  const absl::Status started = RunOnEveryThread(
      threads,
      [](LoadThread<Scalar>& thread, size_t /*index*/) {
        for (size_t i = 0; i < thread.sessions.size(); ++i) {
          absl::Status status = interrupted ? absl::CancelledError("interrupted")
                                            : thread.sessions[i].Start(thread.worker);
          if (status.ok()) continue;
          // The later sessions were never created, so they must not be deleted.
          while (thread.sessions.size() > i + 1) thread.sessions.pop_back();
          return status;
        }
        return absl::OkStatus();
      },
      [] { ShowActivity("creating sessions"); });

  const LoadResult result = started.ok() ? Measure(plan, threads) : LoadResult();
  const absl::Status deleted = RunOnEveryThread(
      threads,
      [](LoadThread<Scalar>& thread, size_t /*index*/) {
        for (; !thread.sessions.empty(); thread.sessions.pop_back()) {
          const absl::Status status =
              thread.worker.value_or(0) == 0 ? thread.sessions.back().Delete() : absl::OkStatus();
          if (!absl::IsNotFound(status)) GRADUS_RETURN_IF_ERROR(status);
        }
        return absl::OkStatus();
      },
      [] { ShowActivity("deleting sessions"); });
  ShowActivity("");
  GRADUS_RETURN_IF_ERROR(started);
  if (!deleted.ok())
    fmt::print(stderr, "gradus: some sessions are left to their ttl: {}\n", core::Message(deleted));
  return result;
}

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan, const ClientOptions& options) {
  CatchInterrupts();
  // As in the server, malloc keeps gRPC's buffers from step to step, and Abseil traces no locks.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (plan.wire_type == v1::DATA_TYPE_BFLOAT16) return RunTyped<Eigen::bfloat16>(plan, options);
  if (plan.wire_type == v1::DATA_TYPE_FLOAT16) return RunTyped<Eigen::half>(plan, options);
  return plan.wire_type == v1::DATA_TYPE_FLOAT32 ? RunTyped<float>(plan, options)
                                                 : RunTyped<double>(plan, options);
}

}  // namespace gradus::cli
