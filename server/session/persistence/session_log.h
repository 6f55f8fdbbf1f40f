// A session as the store keeps it: a head, a snapshot, and a log of the changes since.
#pragma once

#include <memory>
#include <optional>

#include "gradus/server/session/past/records.h"
#include "gradus/server/session/state/session_state.h"

namespace gradus::session {

store::Record ToStore(format::Record record);

// Stands in for a session that `fault` keeps from being copied to a new store, so that it is
// listed, and is not begun again by a script that resumes it.
store::Revision Placeholder(store::Head head, const absl::Status& fault);

// Reads what a head says about its session. It refuses a session that cannot be loaded, because it
// comes from a later release or could not be brought over from an earlier one.
absl::StatusOr<format::proto::Summary> ReadSummary(const store::Head& head);

// Where a session's log stands at one revision: all that is needed to write or replay the next
// entry. It is a plain value, so a change advances a copy, which is kept only if the change is
// committed.
class SessionLog {
 public:
  // It is shown an evaluation, and the time at which that came.
  using Visitor = absl::FunctionRef<void(const PendingStep&, Timestamp)>;

  // These three give the revision to commit, and move this log past it.
  store::Revision Start(const store::SessionName& name, const SessionState& state,
                        std::optional<Timestamp> expires);
  // It also sets `past` to the session's after this entry, which may take up to `room`.
  store::Revision Append(const store::SessionName& name, const SessionState& state,
                         const Pending& pending, Timestamp time, std::optional<Timestamp> expires,
                         Past& past, uint64_t room = UINT64_MAX);
  // This one is a snapshot of a state that has gone back, which must be at the next revision.
  store::Revision Branch(const store::SessionName& name, const SessionState& state,
                         std::optional<Timestamp> expires);

  // Reads the snapshot that `head` names, and sets this log to its revision.
  absl::StatusOr<SessionState> ReadSnapshot(store::Store& store, const store::Head& head);
  // Brings `state` and this log up to `head`. After a failure, `state` is at the last sound
  // revision, and this log must be dropped.
  absl::Status Replay(store::Store& store, const store::Head& head, SessionState& state);
  // The same for any of a session's revisions, one at a time. The log can then only be read on.
  absl::StatusOr<SessionState> ReadSnapshot(const Records& records, uint64_t revision);
  absl::Status ReplayNext(
      const Records& records, SessionState& state,
      Visitor visit = [](const PendingStep&, Timestamp) {});

  uint64_t head_checksum() const { return head_checksum_; }
  size_t snapshot_bytes() const { return snapshot_bytes_; }

  // Whether the log has grown so long that a snapshot should replace it.
  bool IsLong() const;
  // Counts the log's length from zero again. If the snapshot then fails, the next is tried only
  // after as many entries again.
  void OnSnapshotBegun() { log_bytes_ = entries_ = 0; }
  void OnSnapshotEnded(size_t bytes) { snapshot_bytes_ = bytes; }
  store::Record EncodeSnapshot(const SessionState& state) const;

 private:
  const format::VectorTable& previous_vectors() const;
  void KeepVectors(const core::Run& run, format::VectorTable table);

  uint64_t head_checksum_ = 0;
  size_t snapshot_bytes_ = 0;
  size_t log_bytes_ = 0;
  size_t entries_ = 0;
  // The vectors of the latest record, to which the next may refer. It is null for an element-wise
  // rule.
  std::shared_ptr<const format::VectorTable> vectors_;
};

}  // namespace gradus::session
