#include "gradus/server/session/past/records.h"

namespace gradus::session {
namespace {

size_t MemoryOf(const store::Record& record) {
  constexpr size_t kBytesPerPart = 128;
  return record.size() + (2 + record.payload.size()) * kBytesPerPart;
}

absl::Status Gone(uint64_t revision) {
  return core::Error(core::kDamaged, "the record at revision {} is missing", revision);
}

}  // namespace

absl::StatusOr<store::StoredRecord> MemoryRecords::Read(store::RecordKind kind,
                                                        uint64_t revision) const {
  const std::lock_guard lock(mutex_);
  const Shelf& shelf = kind == store::RecordKind::kSnapshot ? snapshots_ : entries_;
  const auto found = shelf.find(revision);
  if (found == shelf.end()) return Gone(revision);
  const store::Record& record = found->second;
  const auto next_part = [record, index = size_t{0}]() mutable {
    return std::string(index < record.payload.size() ? record.payload[index++] : "");
  };
  return store::StoredRecord{record.header, core::FromPieces(next_part), record.size()};
}

absl::StatusOr<uint64_t> MemoryRecords::SnapshotFor(uint64_t revision) const {
  const std::lock_guard lock(mutex_);
  const auto after = snapshots_.upper_bound(revision);
  if (after == snapshots_.begin()) return Gone(revision);
  return std::prev(after)->first;
}

void MemoryRecords::Add(store::RecordKind kind, uint64_t revision, store::Record record) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = kind == store::RecordKind::kSnapshot ? snapshots_ : entries_;
  Erase(shelf, shelf.lower_bound(revision), shelf.upper_bound(revision));
  const size_t bytes = MemoryOf(record);
  shelf.emplace(revision, std::move(record));
  held_.Set(held_.bytes() + bytes);
}

void MemoryRecords::DropBefore(uint64_t revision) {
  const std::lock_guard lock(mutex_);
  const auto after = snapshots_.upper_bound(revision);
  if (after == snapshots_.begin()) return;
  const auto base = std::prev(after);
  Erase(entries_, entries_.begin(), entries_.upper_bound(base->first));
  Erase(snapshots_, snapshots_.begin(), base);
}

void MemoryRecords::Erase(Shelf& shelf, Shelf::iterator first, Shelf::iterator last) {
  size_t bytes = held_.bytes();
  for (auto gone = first; gone != last; ++gone) bytes -= MemoryOf(gone->second);
  shelf.erase(first, last);
  held_.Set(bytes);
}

}  // namespace gradus::session
