// The two ways in which a coroutine waits for another: for its turn, and for a change.

#pragma once

#include <atomic>
#include <list>
#include <optional>
#include <stop_token>

#include "gradus/server/async/scheduler.h"

namespace gradus::async {

// Runs commands one at a time, in the order in which they came. A command keeps its turn while it
// waits for the disk, but holds no thread. If the queue is empty, it starts on its caller's thread.
class CommandQueue {
 public:
  struct EndTurn {
    void operator()(CommandQueue* queue) const { queue->StartNext(); }
  };
  // The turn ends when this is destroyed or reset.
  using Turn = std::unique_ptr<CommandQueue, EndTurn>;

  struct Entry : Suspended {
    CommandQueue& queue;

    bool await_ready() const noexcept { return false; }
    bool await_suspend(std::coroutine_handle<> caller) noexcept;
    Turn await_resume() const noexcept { return Turn(&queue); }
  };

  explicit CommandQueue(Scheduler& scheduler) : scheduler_(scheduler) {}

  // `co_await queue.Enter()` gives the turn.
  Entry Enter() { return {{}, *this}; }
  // Gives null if a command is under way.
  Turn TryEnter();

 private:
  void StartNext();

  Scheduler& scheduler_;
  std::mutex mutex_;
  bool busy_ = false;
  SuspendedList waiting_;
};

// Something that coroutines can wait for. It must outlive its Wakeups.
class Signal {
 public:
  explicit Signal(Scheduler& scheduler) : scheduler_(scheduler) {}

  // Fires every Wakeup that exists now. It is cheap if there is none.
  void Notify();

 private:
  friend class Wakeup;

  Scheduler& scheduler_;
  std::list<Wakeup*> wakeups_;
  std::atomic<bool> watched_ = false;
};

// Fires once, at the first of a signal, a deadline and a request to stop. It listens from the
// moment that it is made, so nothing is missed between a look at some state and `co_await wakeup`.
class Wakeup {
 public:
  Wakeup(Signal& signal, std::optional<Clock::time_point> deadline, const std::stop_token& stop);
  Wakeup(const Wakeup&) = delete;
  ~Wakeup();

  struct Awaiter {
    Wakeup& wakeup;

    bool await_ready() const noexcept { return false; }
    bool await_suspend(std::coroutine_handle<> caller) noexcept;
    void await_resume() const noexcept {}
  };
  Awaiter operator co_await() { return {*this}; }

 private:
  friend class Scheduler;
  friend class Signal;

  struct OnStop {
    Wakeup* wakeup;
    void operator()() const;
  };

  // The scheduler's mutex must be held.
  void Fire();

  Signal& signal_;
  Scheduler& scheduler_;
  bool fired_ = false;
  Suspended waiter_;
  std::list<Wakeup*>::iterator in_signal_;
  std::optional<std::multimap<Clock::time_point, Wakeup*>::iterator> in_timer_;
  std::optional<std::stop_callback<OnStop>> on_stop_;
};

}  // namespace gradus::async
