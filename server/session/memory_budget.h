#pragma once

#include <atomic>
#include <functional>
#include <string_view>

#include "gradus/server/async/task.h"

namespace gradus::session {

// Counts memory against a limit. Any thread may call.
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

    // Grows the share to at least `bytes` before they are allocated, or refuses.
    absl::Status Reserve(size_t bytes);
    // The same, but if the budget is used up, it waits for the evictor and tries again.
    async::Task<absl::Status> ReserveOrEvict(size_t bytes);
    // Records what is in fact held.
    void Set(size_t bytes) noexcept;

   private:
    bool TryGrow(size_t bytes);

    MemoryBudget& budget_;
    size_t bytes_ = 0;
  };

  // `flag` is what sets the limit, for error messages.
  MemoryBudget(std::string_view flag, size_t limit, Evictor evictor = nullptr)
      : flag_(flag), limit_(limit), evictor_(std::move(evictor)) {}

  size_t used() const { return used_; }

 private:
  const std::string_view flag_;
  const size_t limit_;
  const Evictor evictor_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace gradus::session
