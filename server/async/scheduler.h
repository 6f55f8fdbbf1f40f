// The server's own threads. Their number is fixed, however many calls are under way.

#pragma once

#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "gradus/server/async/task.h"

namespace gradus::async {

using Clock = std::chrono::steady_clock;

// A suspended coroutine, as a link in a list. It lives in that coroutine's own frame, so queueing
// it allocates nothing and cannot fail.
struct Suspended {
  std::coroutine_handle<> handle;
  Suspended* next = nullptr;
};

// A first-in, first-out list of those. The caller does the locking.
class SuspendedList {
 public:
  bool empty() const { return first_ == nullptr; }
  void Push(Suspended& link);
  // Gives null if the list is empty.
  Suspended* Pop();

 private:
  Suspended* first_ = nullptr;
  Suspended* last_ = nullptr;
};

// Resumes coroutines on up to `most_threads` threads, which it starts as they are needed.
class ThreadPool {
 public:
  struct Hop : Suspended {
    ThreadPool& pool;
    bool needed = true;

    bool await_ready() const noexcept { return !needed || current == &pool; }
    void await_suspend(std::coroutine_handle<> caller) noexcept {
      handle = caller;
      pool.Resume(*this);
    }
    void await_resume() const noexcept {}
  };

  explicit ThreadPool(size_t most_threads);
  ~ThreadPool();

  // After `co_await pool.Enter()`, the coroutine is on one of the pool's threads.
  Hop Enter() { return {{}, *this}; }

  void Resume(Suspended& coroutine) noexcept;

 private:
  void Work();

  static inline thread_local const ThreadPool* current = nullptr;

  const size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable ready_;
  SuspendedList queue_;
  size_t queued_ = 0;
  size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

// Counts detached coroutines, so that their owner can wait for them before it goes.
class TaskGroup {
 public:
  ~TaskGroup() { Wait(); }

  // Runs `task` on this thread until it first suspends. A failed allocation in it is ignored:
  // the task must report its own failures.
  void Spawn(Task<> task) { Count(std::move(task)).Start(); }

  void Wait();

 private:
  Detached Count(Task<> task);

  std::mutex mutex_;
  std::condition_variable finished_;
  size_t running_ = 0;
};

class Wakeup;

// A coroutine stays on whichever thread resumed it, which is often one that serves the network. So
// it must enter `io` before anything that blocks, and `compute` before anything long.
class Scheduler {
 public:
  Scheduler(size_t compute_threads, size_t io_threads);
  ~Scheduler();

  // Coroutines that have been waiting go on here. Nothing slow runs on it, so none waits for long.
  ThreadPool dispatch{2};
  ThreadPool compute;
  ThreadPool io;
  // Reading or writing a large session takes long, so it has threads apart from everyone's commits.
  ThreadPool bulk_io{4};
  // Work that no call is waiting for goes here, so that it never stands in the way of a commit.
  ThreadPool background{2};

  // Enters `compute` if the work ahead passes over so many bytes that it would hold up other calls.
  // A hop costs about as much as a pass over a tenth of that limit.
  ThreadPool::Hop ComputeIfLarge(size_t bytes) {
    return {{}, compute, /*needed=*/bytes > kLargeWork};
  }
  // Enters the right pool for blocking work on so many bytes.
  ThreadPool::Hop IoFor(size_t bytes) { return (bytes > kLargeWork ? bulk_io : io).Enter(); }

 private:
  friend class Signal;
  friend class Wakeup;

  static constexpr size_t kLargeWork = size_t{4} << 20;

  void RunTimer();

  std::mutex mutex_;  // It guards the deadlines, and every Signal and Wakeup.
  std::condition_variable earlier_deadline_;
  std::multimap<Clock::time_point, Wakeup*> deadlines_;
  bool stopping_ = false;
  Clock::time_point timer_wakes_at_ = Clock::time_point::max();
  std::thread timer_{[this] { RunTimer(); }};
};

}  // namespace gradus::async
