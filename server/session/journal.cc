#include "gradus/server/session/journal.h"

#include <spdlog/spdlog.h>

#include "gradus/server/session/log_entry.h"

namespace gradus::session {
namespace {

// At this ratio snapshots add a third to what is written, and a session takes up to five times its
// size on disk. The floor keeps tiny sessions from taking a snapshot every few steps.
constexpr size_t kLogPerSnapshot = 3;
constexpr size_t kShortestLongLog = size_t{32} << 10;

core::Reader Counting(core::Reader::Source source, size_t& bytes) {
  return core::Reader([source = std::move(source), &bytes] {
    absl::StatusOr<std::string> piece = source();
    if (piece.ok()) bytes += piece->size();
    return piece;
  });
}

}  // namespace

absl::StatusOr<Info> Journal::Summary(const store::Head& head) {
  Info info;
  GRADUS_RETURN_IF_ERROR(core::Reader(head.summary)(info).Finish());
  return info;
}

store::Head Journal::HeadOf(const Info& info, std::optional<Micros> expires) const {
  return {.name = name_,
          .uid = info.uid,
          .revision = info.revision,
          .summary = core::Record()(info).ToString(),
          .expires = expires};
}

absl::Status Journal::Create(const Ledger& ledger, std::optional<Micros> expires) {
  const core::Record snapshot = ledger.Save();
  const store::Head head = HeadOf(ledger.Describe(), expires);
  stamp_ = head.Stamp();
  snapshot_bytes_ = snapshot.size();
  log_bytes_ = 0;
  return store_.Create(head, snapshot);
}

absl::Status Journal::Recover(const store::Head& head, std::unique_ptr<Ledger>& ledger) {
  if (ledger && head.Stamp() == stamp_) return absl::OkStatus();
  if (ledger && ledger->uid() == head.uid && ledger->revision() < head.revision &&
      Replay(head, *ledger).ok()) {
    return absl::OkStatus();
  }
  ledger.reset();
  snapshot_bytes_ = log_bytes_ = 0;
  core::Reader snapshot = Counting(
      store_.Read(head.uid, store::RecordKind::kSnapshot, head.snapshot_revision), snapshot_bytes_);
  GRADUS_ASSIGN_OR_RETURN(Ledger loaded, Ledger::Load(snapshot));
  GRADUS_RETURN_IF_ERROR(Replay(head, loaded));
  ledger = std::make_unique<Ledger>(std::move(loaded));
  return absl::OkStatus();
}

absl::Status Journal::Replay(const store::Head& head, Ledger& ledger) {
  while (ledger.revision() < head.revision) {
    core::Reader entry = Counting(
        store_.Read(head.uid, store::RecordKind::kEntry, ledger.revision() + 1), log_bytes_);
    GRADUS_RETURN_IF_ERROR(ReplayEntry(entry, ledger));
  }
  stamp_ = head.Stamp();
  return absl::OkStatus();
}

store::Commit Journal::Stage(const Ledger& ledger, const Pending& pending, Micros time,
                             std::optional<Micros> expires) {
  store::Commit commit{stamp_, HeadOf(ledger.DescribeAfter(pending, time), expires),
                       WriteEntry(ledger, pending, time)};
  stamp_ = commit.head.Stamp();
  log_bytes_ += commit.entry.size();
  return commit;
}

bool Journal::LogIsLong() const {
  return log_bytes_ > std::max(kLogPerSnapshot * snapshot_bytes_, kShortestLongLog);
}

void Journal::Snapshot(const Ledger& ledger) {
  if (log_bytes_ == 0) return;
  const core::Record snapshot = ledger.Save();
  if (const absl::Status status = store_.Compact(ledger.uid(), ledger.revision(), stamp_, snapshot);
      !status.ok()) {
    if (core::ReasonName(status) != store::kHeadMoved.name)
      spdlog::warn("no snapshot of session {}: {}", name_.id, core::Message(status));
    return;
  }
  snapshot_bytes_ = snapshot.size();
  log_bytes_ = 0;
}

}  // namespace gradus::session
