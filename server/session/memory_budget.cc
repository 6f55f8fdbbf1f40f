#include "gradus/server/session/memory_budget.h"

#include <absl/cleanup/cleanup.h>

namespace gradus::session {

bool MemoryBudget::Share::TryReserve(size_t bytes) {
  if (bytes <= bytes_) return true;
  const size_t more = bytes - bytes_;
  size_t used = budget_.used_;
  do {
    if (more > budget_.limit_ || used + more > budget_.limit_) return false;
  } while (!budget_.used_.compare_exchange_weak(used, used + more));
  bytes_ = bytes;
  return true;
}

async::Task<absl::Status> MemoryBudget::Share::Reserve(size_t bytes, bool may_wait,
                                                       std::stop_token stop) {
  if (TryReserve(bytes)) co_return absl::OkStatus();
  // This is longer than a stalled transfer is given by default, so that waiting outlasts one.
  constexpr std::chrono::seconds kLongestWait{60};
  // A session that falls idle can be evicted, and sends no signal.
  constexpr std::chrono::milliseconds kEvictionPeriod{20};
  const async::Clock::time_point deadline = async::Clock::now() + kLongestWait;
  const size_t held = bytes_ - pinned_bytes_;
  const size_t held_by_others = budget_.held_by_waiters_.fetch_add(held);
  const absl::Cleanup stop_waiting = [&] { budget_.held_by_waiters_ -= held; };
  while (true) {
    const size_t pinned_by_others = budget_.pinned_ - pinned_bytes_;
    if (bytes > budget_.limit_ || bytes + pinned_by_others > budget_.limit_)
      co_return budget_.Shortage(core::kOverLimit, bytes);
    const async::Clock::time_point now = async::Clock::now();
    async::Wakeup wakeup(budget_.released_, budget_.evictor_ ? now + kEvictionPeriod : deadline,
                         stop);
    if (TryReserve(bytes)) co_return absl::OkStatus();
    if (budget_.evictor_) {
      // A tenth more is freed than is needed, so that the next request need not wait for the
      // evictor.
      const bool freed = co_await budget_.evictor_((budget_.limit_ - (bytes - bytes_)) / 10 * 9);
      if (freed) continue;
    }
    // The latest waiter must be able to go on without the earlier ones, or they could all be
    // waiting for each other.
    const bool could_deadlock =
        held > 0 && held_by_others + pinned_by_others + bytes > budget_.limit_;
    if (!may_wait || could_deadlock || now >= deadline || stop.stop_requested())
      co_return budget_.Shortage(kBusy, bytes);
    co_await wakeup;
  }
}

void MemoryBudget::Share::Set(size_t bytes, bool pinned) noexcept {
  // These sums wrap round to subtractions when the share shrinks.
  if (const size_t now_pinned = pinned ? bytes : 0; now_pinned != pinned_bytes_)
    budget_.pinned_ += now_pinned - std::exchange(pinned_bytes_, now_pinned);
  if (bytes == bytes_) return;
  budget_.used_ += bytes - bytes_;
  if (bytes < std::exchange(bytes_, bytes)) budget_.released_.Notify();
}

absl::Status MemoryBudget::Shortage(core::Reason reason, size_t bytes) const {
  return core::Error(
      reason,
      "this needs {} bytes of memory; the server's limit is {} ({}), of which {} are in use", bytes,
      limit_, flag_, used());
}

}  // namespace gradus::session
