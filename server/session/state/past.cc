#include "gradus/server/session/state/past.h"

#include <algorithm>

namespace gradus::session {
namespace {

// Two marks are at most this part of their age apart, so a full session keeps at least 15/16 of its
// keep_bytes, with a few hundred marks.
constexpr uint64_t kMarksPerAge = 16;

}  // namespace

const Past::Mark& Past::MarkFor(uint64_t step) const {
  const auto after = std::ranges::upper_bound(marks_, step, {}, &Mark::step);
  return after == marks_.begin() ? *after : after[-1];
}

void Past::Add(uint64_t revision, uint64_t step, uint64_t next_step, uint64_t bytes) {
  if (empty()) marks_.push_back({revision, step, bytes_});
  bytes_ += bytes;
  if (next_step == step) return;
  marks_.push_back({revision + 1, next_step, bytes_});
  size_t kept = 0;
  for (size_t i = 1; i < marks_.size(); ++i) {
    const bool is_needed =
        i + 1 == marks_.size() ||
        marks_[i + 1].bytes - marks_[kept].bytes > (bytes_ - marks_[i + 1].bytes) / kMarksPerAge;
    if (is_needed) marks_[++kept] = marks_[i];
  }
  marks_.resize(kept + 1);
}

void Past::EndAt(uint64_t revision) {
  const auto later = std::ranges::upper_bound(marks_, revision, {}, &Mark::revision);
  if (later != marks_.end()) bytes_ = later->bytes;
  marks_.erase(later, marks_.end());
  std::erase_if(jumps_, [&](const Jump& jump) { return jump.from >= revision; });
}

// The abandoned revisions stay in the log until they are the oldest, so they still count.
void Past::GoBack(const Jump& jump, uint64_t step, uint64_t bytes) {
  const uint64_t logged = bytes_;
  EndAt(jump.from);
  if (empty()) return;
  bytes_ = logged + bytes;
  jumps_.push_back(jump);
  marks_.push_back({jump.to, step, bytes_});
}

void Past::Trim(uint64_t keep_bytes) {
  if (keep_bytes == 0 || empty()) {
    *this = {};
    return;
  }
  const auto fits = [&](const Mark& mark) { return bytes_ - mark.bytes <= keep_bytes; };
  marks_.erase(marks_.begin(), std::find_if(marks_.begin(), marks_.end() - 1, fits));
  std::erase_if(jumps_, [&](const Jump& jump) { return jump.to <= marks_.front().revision; });
}

bool Past::IsValidFor(uint64_t revision, uint64_t step) const {
  Mark last;
  for (const Mark& mark : marks_) {
    if (mark.revision < last.revision || mark.step < last.step || mark.bytes < last.bytes)
      return false;
    last = mark;
  }
  uint64_t reached = empty() ? UINT64_MAX : marks_.front().revision;
  for (const Jump& jump : jumps_) {
    if (jump.from < reached || jump.to <= jump.from || jump.to > revision) return false;
    reached = jump.to;
  }
  // The stores hold a revision as a signed number.
  constexpr uint64_t kLastRevision = uint64_t{1} << 62;
  return last.revision <= revision && last.step <= step && last.bytes <= bytes_ &&
         (empty() || revision < kLastRevision);
}

}  // namespace gradus::session
