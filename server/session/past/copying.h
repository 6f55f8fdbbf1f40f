// Moves the records of a session's past, as they are, to a fork, an export or another store.
#pragma once

#include <optional>
#include <vector>

#include "gradus/server/session/past/timeline.h"
#include "gradus/server/session/persistence/async_store.h"

namespace gradus::session {

// Gives the records that are needed in order to read `past` as far as `revision`, oldest first. It
// checks each.
class PastReader {
 public:
  // `past` must not be empty, and `records` must outlive this.
  PastReader(const Records& records, const Past& past, uint64_t revision);

  // It blocks, and gives nothing after the last.
  absl::StatusOr<std::optional<store::NamedRecord>> Next();

 private:
  absl::Status ListSnapshots();

  const Records& records_;
  // The stretches of revisions that are still to be read, the next one last.
  std::vector<std::pair<uint64_t, uint64_t>> stretches_;
  std::vector<uint64_t> snapshots_;  // Those of the present stretch, the next one last.
  uint64_t revision_ = 0;            // That of the record which was given last.
  bool is_listed_ = false;
};

// Makes a record that owns `payload`, if that matches the checksums in its header.
absl::StatusOr<store::Record> CheckedRecord(std::string header, std::string payload);

// Keeps the past of a session that is about to be created. In the store it belongs to no session
// until that one's first commit, and is swept away if there is none.
class PastWriter {
 public:
  // The new session will go on from `state`, which has the past and the revision to be copied.
  PastWriter(AsyncStore& store, const SessionState& state, const Policy& policy);

  // Whether there is anything to keep.
  bool is_wanted() const { return !past_.empty(); }
  const Past& past() const { return past_; }
  uint64_t revision() const { return revision_; }
  const std::string& uid() const { return uid_; }
  // It is null unless the session is ephemeral.
  const std::shared_ptr<MemoryRecords>& in_memory() const { return in_memory_; }

  async::Task<absl::Status> Add(store::NamedRecord record);
  async::Task<absl::Status> Flush();
  // Call this at the end, whether or not the session has been created.
  async::Task<> DropIfUnclaimed();

 private:
  AsyncStore& store_;
  const std::string uid_;
  const uint64_t revision_;
  Past past_;
  std::shared_ptr<MemoryRecords> in_memory_;
  std::vector<store::NamedRecord> batch_;
  size_t batch_bytes_ = 0;
  bool has_staged_ = false;
};

// In an export, each record of the past is a frame: a front, its header and its payload.
// A front with no record ends them. docs/storage.md has the layout.
struct FrameFront {
  // The kind is 0 for the end, and otherwise 1 more than the record's.
  uint64_t kind = 0;
  uint64_t revision = 0;
  uint64_t header_bytes = 0;
  uint64_t payload_bytes = 0;
  uint64_t checksum = 0;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  // The checksum covers the front, the header and all frames before, so none can go missing.
  uint64_t ChecksumWith(std::string_view header, uint64_t previous) const;
};

}  // namespace gradus::session
