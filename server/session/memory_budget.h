#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

#include "gradus/core/base/error.h"

namespace gradus::session {

// Counts the memory against a limit. Any thread may call.
class MemoryBudget {
 public:
  // A part of the budget, returned when this is destroyed. One thread at a time.
  class Share {
   public:
    explicit Share(MemoryBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { Set(0); }

    // Grows the share to at least `bytes` before they are allocated, or refuses.
    absl::Status Reserve(size_t bytes);
    // Records what is in fact held.
    void Set(size_t bytes);

   private:
    MemoryBudget& budget_;
    size_t bytes_ = 0;
  };

  // `flag` is what sets the limit. `make_room(bytes)` tries to bring the total down to `bytes`.
  MemoryBudget(
      std::string_view flag, size_t limit,
      std::function<void(size_t)> make_room = [](size_t /*bytes*/) {})
      : flag_(flag), limit_(limit), make_room_(std::move(make_room)) {}

  size_t used() const { return used_; }

 private:
  bool TryTake(size_t bytes);

  const std::string_view flag_;
  const size_t limit_;
  const std::function<void(size_t)> make_room_;
  std::atomic<size_t> used_ = 0;
};

}  // namespace gradus::session
