#include "gradus/server/session/state/history.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gradus::session {

void History::Reserve() {
  const size_t size = entries_.size();
  if (size < entries_.capacity()) return;
  entries_.reserve(std::max(size + 1, std::min(2 * size, kMostEntries + 1)));
}

void History::Add(core::Progress&& progress) noexcept {
  if (entries_.size() >= kMostEntries) {
    const uint64_t first = entries_.front().steps;
    const uint64_t whole_from = entries_[entries_.size() - kNewestKept].steps;
    for (; doublings_ < 64; ++doublings_) {
      std::erase_if(entries_, [&](const core::Progress& entry) {
        return entry.steps < whole_from &&
               std::cmp_less(std::countr_zero(entry.steps - first), doublings_);
      });
      // This leaves room for a good many steps, so that thinning is rare.
      if (entries_.size() <= kMostEntries - kNewestKept) break;
    }
  }
  entries_.push_back(std::move(progress));
}

std::vector<core::Progress> History::After(uint64_t step) const {
  return {std::ranges::upper_bound(entries_, step, {}, &core::Progress::steps), entries_.end()};
}

bool History::IsValidFor(uint64_t steps) const {
  const auto disorder =
      std::ranges::adjacent_find(entries_, std::ranges::greater_equal(), &core::Progress::steps);
  return doublings_ < 64 && entries_.size() <= kMostEntries && disorder == entries_.end() &&
         (entries_.empty() || entries_.back().steps <= steps);
}

}  // namespace gradus::session
