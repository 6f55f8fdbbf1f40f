#include "gradus/server/session/past/copying.h"

#include <algorithm>

#include "gradus/core/base/digest.h"
#include "gradus/server/session/persistence/session_cache.h"

namespace gradus::session {

PastReader::PastReader(const Records& records, const Past& past, uint64_t revision)
    : records_(records) {
  uint64_t first = past.marks().front().revision;
  for (const Past::Jump& jump : past.jumps()) {
    stretches_.emplace_back(std::exchange(first, jump.to), jump.from);
  }
  stretches_.emplace_back(first, revision);
  std::ranges::reverse(stretches_);
}

absl::Status PastReader::ListSnapshots() {
  const auto [first, last] = stretches_.back();
  for (uint64_t at_most = last; snapshots_.empty() || snapshots_.back() > first;
       at_most = snapshots_.back() - 1) {
    GRADUS_ASSIGN_OR_RETURN(const uint64_t snapshot, records_.SnapshotFor(at_most));
    snapshots_.push_back(snapshot);
  }
  revision_ = snapshots_.back();
  is_listed_ = true;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<store::NamedRecord>> PastReader::Next() {
  if (is_listed_ && snapshots_.empty() && revision_ >= stretches_.back().second) {
    stretches_.pop_back();
    is_listed_ = false;
  }
  if (stretches_.empty()) return std::nullopt;
  if (!is_listed_) GRADUS_RETURN_IF_ERROR(ListSnapshots());
  const bool is_snapshot = !snapshots_.empty() && snapshots_.back() == revision_;
  is_snapshot ? snapshots_.pop_back() : void(++revision_);
  const auto kind = is_snapshot ? store::RecordKind::kSnapshot : store::RecordKind::kEntry;
  GRADUS_ASSIGN_OR_RETURN(store::StoredRecord stored, records_.Read(kind, revision_));
  std::string payload(stored.size - stored.header.size(), '\0');
  GRADUS_RETURN_IF_ERROR(core::ReadExactly(stored.payload, payload));
  GRADUS_ASSIGN_OR_RETURN(store::Record record,
                          CheckedRecord(std::move(stored.header), std::move(payload)));
  return store::NamedRecord{kind, revision_, std::move(record)};
}

absl::StatusOr<store::Record> CheckedRecord(std::string header, std::string payload) {
  GRADUS_RETURN_IF_ERROR(format::CheckPayload(header, payload));
  auto owner = std::make_shared<const std::string>(std::move(payload));
  return store::Record{std::move(header), {*owner}, owner};
}

PastWriter::PastWriter(AsyncStore& store, const SessionState& state, const Policy& policy)
    : store_(store), uid_(NewUid()), revision_(state.revision()), past_(state.past()) {
  uint64_t keep_bytes = KeepBytes(policy, state.run().info());
  if (policy.ephemeral) {
    in_memory_ = std::make_shared<MemoryRecords>(store.past_memory());
    keep_bytes = std::min(keep_bytes, store.RoomForPast(state.footprint()));
  }
  past_.EndAt(revision_);
  past_.Trim(keep_bytes);
}

async::Task<absl::Status> PastWriter::Add(store::NamedRecord record) {
  // Steps get their turns between batches.
  constexpr size_t kBatchBytes = size_t{1} << 20;
  constexpr size_t kLeastRecordBytes = 2048;
  if (in_memory_) {
    in_memory_->Add(record.kind, record.revision, std::move(record.record));
    in_memory_->DropBefore(past_.marks().front().revision);
    co_return absl::OkStatus();
  }
  batch_bytes_ += std::max(record.record.size(), kLeastRecordBytes);
  batch_.push_back(std::move(record));
  if (batch_bytes_ < kBatchBytes) co_return absl::OkStatus();
  co_return co_await Flush();
}

async::Task<absl::Status> PastWriter::Flush() {
  if (in_memory_) co_return absl::OkStatus();
  co_await store_.scheduler().IoFor(std::exchange(batch_bytes_, 0));
  const bool is_first = !std::exchange(has_staged_, true);
  const absl::Status status =
      store_.blocking().Stage(uid_, std::exchange(batch_, {}), is_first, Now());
  if (!store::IsDiskFull(status)) co_return status;
  co_return core::Error(core::kOverLimit,
                        "the server's disk has no room for this session's record");
}

async::Task<> PastWriter::DropIfUnclaimed() {
  if (!has_staged_) co_return;
  co_await store_.scheduler().io.Enter();
  store_.blocking().Unstage(uid_).IgnoreError();
}

uint64_t FrameFront::ChecksumWith(std::string_view header, uint64_t previous) const {
  return core::Digest(header,
                      core::Digest(bytes().substr(0, offsetof(FrameFront, checksum)), previous));
}

}  // namespace gradus::session
