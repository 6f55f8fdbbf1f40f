#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>

#include "gradus/server/async/scheduler.h"
#include "gradus/server/session/memory_budget.h"
#include "gradus/server/store/store.h"

namespace gradus::session {

// The store as sessions use it. A caller waits for the disk without holding a thread. Any thread
// may call.
class AsyncStore {
 public:
  // It is told how long each commit of steps or of an update took.
  using CommitObserver = std::function<void(std::chrono::duration<double>)>;

  // Snapshots in the background may keep up to `snapshot_memory` bytes alive, and the pasts of
  // ephemeral sessions about `past_memory`.
  AsyncStore(store::Store& store, async::Scheduler& scheduler, size_t snapshot_memory,
             size_t past_memory, CommitObserver on_commit)
      : store_(store),
        scheduler_(scheduler),
        on_commit_(std::move(on_commit)),
        snapshot_memory_("--memory", snapshot_memory, scheduler),
        past_memory_("--memory", past_memory, scheduler) {}
  // It waits for the snapshots that have begun, and drops the others. Their logs remain.
  ~AsyncStore() { stopping_ = true; }

  // With SQLite, all the transactions that arrive during one sync share the next.
  async::Task<absl::Status> Commit(store::Transaction transaction);

  // Runs `write_snapshot`, which keeps `bytes` of memory alive, in the background. If too much is
  // being kept alive already, this waits for it to finish.
  async::Task<> RunSnapshot(size_t bytes, std::function<void()> write_snapshot);

  MemoryBudget& past_memory() { return past_memory_; }
  // How much of its past an ephemeral session of this footprint could begin to keep.
  uint64_t RoomForPast(size_t footprint) const;

  // Waits until nothing is running in the background.
  void Drain() { background_.Wait(); }

  // The store's own calls block, so only the scheduler's `io` and `background` threads may make
  // them.
  store::Store& blocking() const { return store_; }
  async::Scheduler& scheduler() const { return scheduler_; }
  bool shared() const { return store_.shared(); }

 private:
  // A transaction in the queue for the next sync. Awaiting it ends when a leader has committed it,
  // or when it has become the leader.
  struct Waiter : async::Suspended {
    AsyncStore& owner;
    store::Transaction transaction;
    std::optional<absl::Status> result;

    bool await_ready() const noexcept { return false; }
    bool await_suspend(std::coroutine_handle<> caller) noexcept;
    void await_resume() const noexcept {}
  };

  async::Task<absl::Status> CommitInGroup(store::Transaction transaction);
  void LeadGroup(Waiter& leader) noexcept;
  async::Task<> RunInBackground(std::unique_ptr<MemoryBudget::Share> held,
                                std::function<void()> job);

  store::Store& store_;
  async::Scheduler& scheduler_;
  const CommitObserver on_commit_;
  // This is made in advance, since there may be no memory when it is needed.
  const absl::Status out_of_memory_ =
      core::Error(store::kStoreFailed, "the store ran out of memory");

  std::mutex mutex_;  // It guards the next two members.
  bool has_leader_ = false;
  async::SuspendedList waiting_;

  MemoryBudget snapshot_memory_;
  MemoryBudget past_memory_;
  std::atomic<bool> stopping_ = false;
  async::TaskGroup background_;
};

}  // namespace gradus::session
