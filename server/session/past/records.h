// Where one session's snapshots and log entries can be read: in the store, or for an ephemeral
// session in memory. Any thread may call.
#pragma once

#include <map>
#include <mutex>

#include "gradus/server/session/memory_budget.h"
#include "gradus/server/store/store.h"

namespace gradus::session {

class Records {
 public:
  virtual ~Records() = default;

  // Both may block, and give DATA_LOSS if there is no such record.
  virtual absl::StatusOr<store::StoredRecord> Read(store::RecordKind kind,
                                                   uint64_t revision) const = 0;
  // The revision of the last snapshot at or before `revision`.
  virtual absl::StatusOr<uint64_t> SnapshotFor(uint64_t revision) const = 0;
};

class StoredRecords final : public Records {
 public:
  StoredRecords(store::Store& store, std::string uid) : store_(store), uid_(std::move(uid)) {}

  absl::StatusOr<store::StoredRecord> Read(store::RecordKind kind,
                                           uint64_t revision) const override {
    return store_.Read(uid_, kind, revision);
  }
  absl::StatusOr<uint64_t> SnapshotFor(uint64_t revision) const override {
    return store_.SnapshotFor(uid_, revision);
  }

 private:
  store::Store& store_;
  const std::string uid_;
};

// The records of all ephemeral sessions share one budget. Adding never fails for it: a session that
// finds it overdrawn keeps less.
class MemoryRecords final : public Records {
 public:
  explicit MemoryRecords(MemoryBudget& budget) : held_(budget) {}

  absl::StatusOr<store::StoredRecord> Read(store::RecordKind kind,
                                           uint64_t revision) const override;
  absl::StatusOr<uint64_t> SnapshotFor(uint64_t revision) const override;

  // It replaces a record that a change which was never applied has left in that place.
  void Add(store::RecordKind kind, uint64_t revision, store::Record record);
  // Drops what is not needed in order to read from `revision` on.
  void DropBefore(uint64_t revision);

 private:
  using Shelf = std::map<uint64_t, store::Record>;

  void Erase(Shelf& shelf, Shelf::iterator first, Shelf::iterator last);

  mutable std::mutex mutex_;
  Shelf snapshots_;
  Shelf entries_;
  MemoryBudget::Share held_;
};

}  // namespace gradus::session
