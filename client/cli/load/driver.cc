#include "gradus/client/cli/load/driver.h"

#include <absl/synchronization/mutex.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "gradus/client/cli/load/lane.h"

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
std::deque<Lane<Scalar>> LayOut(const LoadPlan& plan, const ClientOptions& options,
                                const Gradients<Scalar>& gradients) {
  constexpr int kLanesPerConnection = 64;
  const int per_call = plan.mode == LoadPlan::Mode::kBatch ? plan.batch_size : 1;
  const int groups = plan.mode == LoadPlan::Mode::kStream || plan.workers > 0
                         ? plan.sessions
                         : std::clamp(plan.sessions / per_call, 1, plan.concurrency);
  const std::string prefix = fmt::format("load-{:08x}", std::random_device()());
  std::deque<Lane<Scalar>> lanes;
  std::vector<Client> clients;
  for (int group = 0; group < groups; ++group) {
    const auto last_step = std::make_shared<std::atomic<uint64_t>>(UINT64_MAX);
    for (int rank = 0; rank < std::max(plan.workers, 1); ++rank) {
      if (lanes.size() % kLanesPerConnection == 0) clients.emplace_back(options);
      Lane<Scalar>& lane = lanes.emplace_back();
      lane.last_step = last_step;
      if (plan.workers > 0) lane.worker = rank;
      for (int i = group; i < plan.sessions; i += groups) {
        lane.subjects.emplace_back(plan, gradients, clients.back(),
                                   fmt::format("{}-{}", prefix, i));
      }
    }
  }
  return lanes;
}

// Runs `work(lane, index)` for all at once, and calls `meanwhile` now and then.
absl::Status InEveryLane(auto& lanes, auto work, auto meanwhile) {
  std::vector<std::future<absl::Status>> running;
  running.reserve(lanes.size());
  for (size_t i = 0; i < lanes.size(); ++i)
    running.push_back(std::async(std::launch::async, work, std::ref(lanes[i]), i));
  absl::Status status;
  for (auto& result : running) {
    while (result.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout)
      meanwhile();
    status.Update(result.get());
  }
  return status;
}

void ShowStage(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r{}\033[K", text);
}

template <class Scalar>
LoadResult Measure(const LoadPlan& plan, std::deque<Lane<Scalar>>& lanes) {
  using Seconds = std::chrono::duration<double>;
  const auto after = [start = Clock::now()](double seconds) {
    return start + std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
  };
  Course course{after(0), after(plan.warmup_seconds), after(plan.warmup_seconds + plan.seconds),
                interrupted};
  InEveryLane(
      lanes,
      [&](Lane<Scalar>& lane, size_t index) {
        // The workers of a round keep time together.
        lane.Run(plan, course,
                 static_cast<double>(index - lane.worker.value_or(0)) /
                     static_cast<double>(lanes.size()));
        return absl::OkStatus();
      },
      [&] {
        const double elapsed = Seconds(Clock::now() - course.measure_from).count();
        ShowStage(elapsed < 0 ? "warming up"
                              : fmt::format("{:.0f} of {} s  {} steps", elapsed, plan.seconds,
                                            course.steps.load()));
      })
      .IgnoreError();

  LoadResult result{.seconds = std::max(0.0, Seconds(Clock::now() - course.measure_from).count()),
                    .interrupted = interrupted};
  for (const Lane<Scalar>& lane : lanes) result.tally.Add(lane.tally);
  return result;
}

template <class Scalar>
absl::StatusOr<LoadResult> RunTyped(const LoadPlan& plan, const ClientOptions& options) {
  const Gradients<Scalar> gradients(plan.rows > 0 ? int64_t{plan.rows} * plan.spec.row_size()
                                                  : plan.dimension);
  auto lanes = LayOut(plan, options, gradients);
  const absl::Status started = InEveryLane(
      lanes,
      [](Lane<Scalar>& lane, size_t /*index*/) {
        for (size_t i = 0; i < lane.subjects.size(); ++i) {
          absl::Status status = interrupted ? absl::CancelledError("interrupted")
                                            : lane.subjects[i].Start(lane.worker);
          if (status.ok()) continue;
          while (lane.subjects.size() > i + 1) lane.subjects.pop_back();  // They need no deleting.
          return status;
        }
        return absl::OkStatus();
      },
      [] { ShowStage("creating sessions"); });

  const LoadResult result = started.ok() ? Measure(plan, lanes) : LoadResult();
  const absl::Status deleted = InEveryLane(
      lanes,
      [](Lane<Scalar>& lane, size_t /*index*/) {
        for (; !lane.subjects.empty(); lane.subjects.pop_back()) {
          const absl::Status status =
              lane.worker.value_or(0) == 0 ? lane.subjects.back().Delete() : absl::OkStatus();
          if (!absl::IsNotFound(status)) GRADUS_RETURN_IF_ERROR(status);
        }
        return absl::OkStatus();
      },
      [] { ShowStage("deleting sessions"); });
  ShowStage("");
  GRADUS_RETURN_IF_ERROR(started);
  if (!deleted.ok())
    fmt::print(stderr, "gradus: some sessions are left to their ttl: {}\n", core::Message(deleted));
  return result;
}

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const LoadPlan& plan, const ClientOptions& options) {
  CatchInterrupts();
  // As in the server: keep gRPC's buffers from step to step, and do not trace its locks.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  if (plan.wire_type == v1::DATA_TYPE_BFLOAT16) return RunTyped<Eigen::bfloat16>(plan, options);
  if (plan.wire_type == v1::DATA_TYPE_FLOAT16) return RunTyped<Eigen::half>(plan, options);
  return plan.wire_type == v1::DATA_TYPE_FLOAT32 ? RunTyped<float>(plan, options)
                                                 : RunTyped<double>(plan, options);
}

}  // namespace gradus::cli
