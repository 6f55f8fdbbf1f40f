#pragma once

#include "gradus/server/session/ledger.h"
#include "gradus/server/store/store.h"

namespace gradus::session {

// Keeps one ledger in the store, as a snapshot and a log of what came after. The caller serialises
// its calls.
class Journal {
 public:
  Journal(store::Store& store, const store::SessionName& name) : store_(store), name_(name) {}

  static absl::StatusOr<Info> Summary(const store::Head& head);

  absl::Status Create(const Ledger& ledger, std::optional<Micros> expires);

  // Brings `ledger` to `head`: by the entries that it lacks if that is enough, and otherwise from
  // the snapshot. After a failure there is no ledger.
  absl::Status Recover(const store::Head& head, std::unique_ptr<Ledger>& ledger);

  // The commit for `pending`, which the journal takes as made. Unless it is, the caller moves the
  // journal back, or drops its ledger.
  store::Commit Stage(const Ledger& ledger, const Pending& pending, Micros time,
                      std::optional<Micros> expires);
  void MoveTo(uint64_t stamp) { stamp_ = stamp; }

  // Whether the log has grown to a few times the size of a snapshot.
  bool LogIsLong() const;
  // Replaces the log, if there is one, with a snapshot. A failure loses nothing, so it is only
  // logged.
  void Snapshot(const Ledger& ledger);

 private:
  store::Head HeadOf(const Info& info, std::optional<Micros> expires) const;
  absl::Status Replay(const store::Head& head, Ledger& ledger);

  store::Store& store_;
  const store::SessionName& name_;
  uint64_t stamp_ = 0;  // Of the head that the ledger is at.
  size_t snapshot_bytes_ = 0;
  size_t log_bytes_ = 0;
};

}  // namespace gradus::session
