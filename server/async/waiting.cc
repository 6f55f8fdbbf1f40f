#include "gradus/server/async/waiting.h"

namespace gradus::async {

bool CommandQueue::Entry::await_suspend(std::coroutine_handle<> caller) noexcept {
  const std::lock_guard lock(queue.mutex_);
  if (!std::exchange(queue.busy_, true)) return false;
  handle = caller;
  queue.waiting_.Push(*this);
  return true;
}

CommandQueue::Turn CommandQueue::TryEnter() {
  const std::lock_guard lock(mutex_);
  return Turn(std::exchange(busy_, true) ? nullptr : this);
}

void CommandQueue::StartNext() {
  std::unique_lock lock(mutex_);
  Suspended* next = waiting_.Pop();
  busy_ = next != nullptr;
  lock.unlock();
  if (next != nullptr) scheduler_.dispatch.Resume(*next);
}

void Signal::Notify() {
  if (!watched_) return;
  const std::lock_guard lock(scheduler_.mutex_);
  while (!wakeups_.empty()) wakeups_.front()->Fire();
  watched_ = false;
}

Wakeup::Wakeup(Signal& signal, std::optional<Clock::time_point> deadline,
               const std::stop_token& stop)
    : signal_(signal), scheduler_(signal.scheduler_) {
  {
    // The list's node is allocated first, so that a failure leaves nothing registered.
    std::list<Wakeup*> node{this};
    const std::lock_guard lock(scheduler_.mutex_);
    if (deadline) {
      in_timer_ = scheduler_.deadlines_.emplace(*deadline, this);
      if (*deadline < scheduler_.timer_wakes_at_) scheduler_.earlier_deadline_.notify_one();
    }
    in_signal_ = node.begin();
    signal_.wakeups_.splice(signal_.wakeups_.end(), node);
    signal_.watched_ = true;
  }
  on_stop_.emplace(stop, OnStop{this});
}

Wakeup::~Wakeup() {
  on_stop_.reset();
  const std::lock_guard lock(scheduler_.mutex_);
  Fire();
}

void Wakeup::OnStop::operator()() const {
  const std::lock_guard lock(wakeup->scheduler_.mutex_);
  wakeup->Fire();
}

bool Wakeup::Awaiter::await_suspend(std::coroutine_handle<> caller) noexcept {
  const std::lock_guard lock(wakeup.scheduler_.mutex_);
  wakeup.waiter_.handle = caller;
  return !wakeup.fired_;
}

void Wakeup::Fire() {
  if (std::exchange(fired_, true)) return;
  signal_.wakeups_.erase(in_signal_);
  if (in_timer_) scheduler_.deadlines_.erase(*in_timer_);
  if (waiter_.handle) scheduler_.dispatch.Resume(waiter_);
}

}  // namespace gradus::async
