#include "gradus/server/session/history.h"

#include <algorithm>
#include <bit>

namespace gradus::session {

void History::Add(const core::Progress& progress) {
  if (entries_.size() >= kMostEntries) {
    const uint64_t first = entries_.front().steps;
    const uint64_t whole_from = entries_[entries_.size() - kNewestKept].steps;
    for (; doublings_ < 64; ++doublings_) {
      std::erase_if(entries_, [&](const core::Progress& entry) {
        return entry.steps < whole_from && std::countr_zero(entry.steps - first) < doublings_;
      });
      // Leave room for a good many steps, so that thinning is rare.
      if (entries_.size() <= kMostEntries - kNewestKept) break;
    }
  }
  entries_.push_back(progress);
}

std::vector<core::Progress> History::After(uint64_t step) const {
  return {std::ranges::upper_bound(entries_, step, {}, &core::Progress::steps), entries_.end()};
}

}  // namespace gradus::session
