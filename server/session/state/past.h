#pragma once

#include <cstdint>
#include <vector>

#include "gradus/core/base/fields.h"

namespace gradus::session {

// Which of a session's earlier revisions can still be read. The log itself is the record: a session
// that keeps its past has compaction leave the entries from the first mark on.
//
// A rewind deletes nothing. It appends a snapshot, and notes a jump over the abandoned revisions.
class Past {
 public:
  // A revision at which a step had just ended. Recent steps all have one, and older ones fewer.
  struct Mark {
    uint64_t revision = 0;
    uint64_t step = 0;
    uint64_t bytes = 0;  // How much had been logged by then.

    GRADUS_FIELDS(revision, step, bytes)
  };

  // After revision `from`, the session went on from the snapshot at `to`.
  struct Jump {
    uint64_t from = 0;
    uint64_t to = 0;

    GRADUS_FIELDS(from, to)
  };

  bool empty() const { return marks_.empty(); }
  const std::vector<Mark>& marks() const { return marks_; }
  const std::vector<Jump>& jumps() const { return jumps_; }
  // The bytes that have been logged since the first mark.
  uint64_t size() const { return empty() ? 0 : bytes_ - marks_.front().bytes; }
  size_t memory() const { return marks_.size() * sizeof(Mark) + jumps_.size() * sizeof(Jump); }

  // The last mark at or before `step`, or else the first. The past must not be empty.
  const Mark& MarkFor(uint64_t step) const;

  // Takes note of an entry of `bytes` that follows `revision`, and takes the session from `step` to
  // `next_step`.
  void Add(uint64_t revision, uint64_t step, uint64_t next_step, uint64_t bytes);
  // Forgets all that came after `revision`.
  void EndAt(uint64_t revision);
  // Takes note of a snapshot of about `bytes` at `jump.to`, in which the session is at `step`.
  void GoBack(const Jump& jump, uint64_t step, uint64_t bytes);
  // Drops the oldest steps until the rest fit in `keep_bytes`. Unless that is 0, the step that is
  // under way stays.
  void Trim(uint64_t keep_bytes);

  // Whether a past that was read from outside could be that of a session at this revision and step.
  bool IsValidFor(uint64_t revision, uint64_t step) const;

  GRADUS_FIELDS(marks_, jumps_, bytes_)

 private:
  std::vector<Mark> marks_;
  std::vector<Jump> jumps_;
  uint64_t bytes_ = 0;
};

}  // namespace gradus::session
