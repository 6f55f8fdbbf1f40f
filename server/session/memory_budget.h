#pragma once

#include <atomic>
#include <functional>
#include <stop_token>
#include <string_view>

#include "gradus/server/async/waiting.h"

namespace gradus::session {

// Nothing was applied, and the same request will succeed once others have finished.
inline constexpr core::Reason kBusy{absl::StatusCode::kUnavailable, "BUSY"};

// Counts memory against a limit. A request that can never fit is refused at once, and one that only
// has to wait for others waits. Any thread may call.
class MemoryBudget {
 public:
  // Tries to bring the total down to the given number of bytes. It gives false if the total is
  // above that and nothing could be freed.
  using Evictor = std::function<async::Task<bool>(size_t)>;

  // A part of the budget, which is returned when this is destroyed. It takes one call at a time.
  class Share {
   public:
    explicit Share(MemoryBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    ~Share() { Set(0); }

    // These grow the share to at least `bytes`, before they are allocated. The second evicts and,
    // if `may_wait`, waits for others to give memory back.
    bool TryReserve(size_t bytes);
    async::Task<absl::Status> Reserve(size_t bytes, bool may_wait = true,
                                      std::stop_token stop = {});

    // Records what is in fact held. Memory that is `pinned` will not come back by waiting.
    void Set(size_t bytes, bool pinned = false) noexcept;
    size_t bytes() const { return bytes_; }
    size_t limit() const { return budget_.limit_; }

   private:
    MemoryBudget& budget_;
    size_t bytes_ = 0;
    size_t pinned_bytes_ = 0;
  };

  // `flag` is what sets the limit, for error messages.
  MemoryBudget(std::string_view flag, size_t limit, async::Scheduler& scheduler,
               Evictor evictor = nullptr)
      : flag_(flag), limit_(limit), evictor_(std::move(evictor)), released_(scheduler) {}

  size_t used() const { return used_; }
  size_t limit() const { return limit_; }

 private:
  absl::Status Shortage(core::Reason reason, size_t bytes) const;

  const std::string_view flag_;
  const size_t limit_;
  const Evictor evictor_;
  async::Signal released_;
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> pinned_ = 0;
  std::atomic<size_t> held_by_waiters_ = 0;
};

}  // namespace gradus::session
