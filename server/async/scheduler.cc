#include "gradus/server/async/scheduler.h"

#include "gradus/server/async/waiting.h"

namespace gradus::async {

void SuspendedList::Push(Suspended& link) {
  link.next = nullptr;
  (first_ == nullptr ? first_ : last_->next) = &link;
  last_ = &link;
}

Suspended* SuspendedList::Pop() { return empty() ? nullptr : std::exchange(first_, first_->next); }

ThreadPool::ThreadPool(size_t most_threads) : most_threads_(most_threads) {
  threads_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  ready_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::Resume(Suspended& coroutine) noexcept {
  std::unique_lock lock(mutex_);
  queue_.Push(coroutine);
  if (++queued_ > idle_ && threads_.size() < most_threads_) {
    try {
      threads_.emplace_back([this] { Work(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others will get to it.
    }
  }
  lock.unlock();
  ready_.notify_one();
}

void ThreadPool::Work() {
  current = this;
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    ready_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    --idle_;
    const Suspended* coroutine = queue_.Pop();
    if (coroutine == nullptr) return;
    --queued_;
    lock.unlock();
    coroutine->handle.resume();
    lock.lock();
  }
}

Detached TaskGroup::Count(Task<> task) {
  {
    const std::lock_guard lock(mutex_);
    ++running_;
  }
  try {
    // The task's frame, with all that it holds, is destroyed before the count falls.
    Task<> owned = std::move(task);
    co_await owned;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  const std::lock_guard lock(mutex_);
  if (--running_ == 0) finished_.notify_all();
}

void TaskGroup::Wait() {
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return running_ == 0; });
}

Scheduler::Scheduler(size_t compute_threads, size_t io_threads)
    : compute(compute_threads), io(io_threads) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  earlier_deadline_.notify_one();
  timer_.join();
}

void Scheduler::RunTimer() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (deadlines_.empty()) {
      earlier_deadline_.wait(lock);
    } else if (const auto [deadline, wakeup] = *deadlines_.begin(); deadline > Clock::now()) {
      timer_wakes_at_ = deadline;
      earlier_deadline_.wait_until(lock, deadline);
    } else {
      wakeup->Fire();
    }
    timer_wakes_at_ = Clock::time_point::max();
  }
}

}  // namespace gradus::async
