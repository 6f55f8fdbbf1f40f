#pragma once

#include "gradus/server/session/ledger.h"
#include "gradus/server/store/store.h"

namespace gradus::session {

// Keeps one ledger in the store, as a snapshot and a log of what came after. The caller serialises
// its calls.
class Journal {
 public:
  explicit Journal(store::Store& store) : store_(store) {}

  static absl::StatusOr<Info> Summary(const store::Head& head);

  absl::Status Create(const Ledger& ledger, std::optional<Micros> expires);
  absl::StatusOr<Ledger> Recover(const store::Head& head);

  // Once this returns OK, `pending` is on disk, and the caller applies it.
  absl::Status Append(const Ledger& ledger, const Pending& pending, Micros time,
                      std::optional<Micros> expires);

  // Whether the log has grown to a few times the size of a snapshot.
  bool LogIsLong() const;
  // Replaces the log, if there is one, with a snapshot. A failure loses nothing, so it is only
  // logged.
  void Snapshot(const Ledger& ledger);

 private:
  store::Store& store_;
  size_t snapshot_bytes_ = 0;
  size_t log_bytes_ = 0;
};

}  // namespace gradus::session
