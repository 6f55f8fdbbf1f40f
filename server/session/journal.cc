#include "gradus/server/session/journal.h"

#include <spdlog/spdlog.h>

#include "gradus/server/session/log_entry.h"

namespace gradus::session {
namespace {

// At this ratio snapshots add a third to what is written, and a session takes up to five times its
// size on disk. The floor keeps tiny sessions from taking a snapshot every few steps.
constexpr size_t kLogPerSnapshot = 3;
constexpr size_t kShortestLongLog = size_t{32} << 10;

store::Head HeadOf(const Info& info, std::optional<Micros> expires) {
  return {.id = info.id,
          .uid = info.uid,
          .revision = info.revision,
          .summary = core::Record()(info).ToString(),
          .expires = expires};
}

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

absl::Status Journal::Create(const Ledger& ledger, std::optional<Micros> expires) {
  const core::Record snapshot = ledger.Save();
  snapshot_bytes_ = snapshot.size();
  log_bytes_ = 0;
  return store_.Create(HeadOf(ledger.Describe(), expires), snapshot);
}

absl::StatusOr<Ledger> Journal::Recover(const store::Head& head) {
  snapshot_bytes_ = log_bytes_ = 0;
  core::Reader snapshot = Counting(
      store_.Read(head.uid, store::RecordKind::kSnapshot, head.snapshot_revision), snapshot_bytes_);
  GRADUS_ASSIGN_OR_RETURN(Ledger ledger, Ledger::Load(snapshot));
  while (ledger.revision() < head.revision) {
    core::Reader entry = Counting(
        store_.Read(head.uid, store::RecordKind::kEntry, ledger.revision() + 1), log_bytes_);
    GRADUS_RETURN_IF_ERROR(ReplayEntry(entry, ledger));
  }
  return ledger;
}

absl::Status Journal::Append(const Ledger& ledger, const Pending& pending, Micros time,
                             std::optional<Micros> expires) {
  const core::Record entry = WriteEntry(pending, time);
  GRADUS_RETURN_IF_ERROR(
      store_.Append(HeadOf(ledger.DescribeAfter(pending, time), expires), entry));
  log_bytes_ += entry.size();
  return absl::OkStatus();
}

bool Journal::LogIsLong() const {
  return log_bytes_ > std::max(kLogPerSnapshot * snapshot_bytes_, kShortestLongLog);
}

void Journal::Snapshot(const Ledger& ledger) {
  if (log_bytes_ == 0) return;
  const core::Record snapshot = ledger.Save();
  const store::Head head = HeadOf(ledger.Describe(), std::nullopt);
  if (const absl::Status status = store_.Compact(head, snapshot); !status.ok()) {
    spdlog::warn("no snapshot of session {}: {}", head.id, core::Message(status));
    return;
  }
  snapshot_bytes_ = snapshot.size();
  log_bytes_ = 0;
}

}  // namespace gradus::session
