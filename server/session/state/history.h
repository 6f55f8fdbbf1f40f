#pragma once

#include <vector>

#include "gradus/core/state.h"

namespace gradus::session {

// The progress after each step, in bounded space. When it is full, the newest entries stay whole
// and the rest are thinned to every second, fourth, ... step, so the whole run keeps its shape.
class History {
 public:
  static constexpr size_t kMostEntries = 1024;
  static constexpr size_t kNewestKept = 256;

  // Allocates the room that the next Add needs.
  void Reserve();
  void Add(core::Progress&& progress) noexcept;

  std::vector<core::Progress> After(uint64_t step) const;
  size_t bytes() const { return entries_.capacity() * sizeof(core::Progress); }

  // Whether a history that was read from outside could be that of a run with this many steps.
  bool IsValidFor(uint64_t steps) const;

  GRADUS_FIELDS(doublings_, entries_)

 private:
  uint32_t doublings_ = 0;  // Older entries are 2^doublings steps apart.
  std::vector<core::Progress> entries_;
};

}  // namespace gradus::session
