#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/error.h"
#include "gradus/core/reader.h"
#include "gradus/core/record.h"

namespace gradus::store {

inline constexpr core::Reason kNoSuchSession{absl::StatusCode::kNotFound, "NO_SUCH_SESSION"};
inline constexpr core::Reason kIdTaken{absl::StatusCode::kAlreadyExists, "ID_TAKEN"};
// The compare-and-set lost: the caller's copy of the session is out of date.
inline constexpr core::Reason kHeadMoved{absl::StatusCode::kUnavailable, "HEAD_MOVED"};
// A write that ends with this may or may not have been committed.
inline constexpr core::Reason kStoreFailed{absl::StatusCode::kUnavailable, "STORE_FAILED"};

inline absl::Status NoSuchSession(std::string_view id) {
  return core::Error(kNoSuchSession, "there is no session {}", core::Quote(id));
}

// A session is its snapshot, then the log entries after it, up to its head.
struct Head {
  std::string id;
  std::string uid;
  uint64_t revision = 0;
  uint64_t snapshot_revision = 0;
  std::string summary;             // Enough to list the session without loading it. Opaque here.
  std::optional<int64_t> expires;  // Microseconds since 1970.
};

enum class RecordKind : uint8_t { kSnapshot, kEntry };

// Durable sessions. Any thread may call. A write is atomic, and is on disk when it returns OK.
// Whatever fails its checksum, or is missing, is DATA_LOSS.
class Store {
 public:
  virtual ~Store() = default;

  // Adds a session whose snapshot is at `head.revision`, unless the id is taken.
  virtual absl::Status Create(const Head& head, const core::Record& snapshot) = 0;

  // The commit point of steps and updates: logs `entry` and moves the head of the session with this
  // uid from `head.revision - 1` to `head`, or else changes nothing.
  virtual absl::Status Append(const Head& head, const core::Record& entry) = 0;

  // Replaces the snapshot and the whole log with a snapshot at `head.revision`, if that is still
  // the session's revision.
  virtual absl::Status Compact(const Head& head, const core::Record& snapshot) = 0;

  virtual absl::Status SetExpiry(const std::string& uid, int64_t expires) = 0;

  // Works on a damaged session too. An empty `uid` matches any.
  virtual absl::Status Delete(const std::string& id, const std::string& uid) = 0;

  virtual absl::StatusOr<Head> ReadHead(const std::string& id) = 0;

  // The pieces of one record, fetched as they are asked for.
  virtual core::Reader::Source Read(const std::string& uid, RecordKind kind, uint64_t revision) = 0;

  // In order of id. A damaged head has only its id.
  virtual absl::StatusOr<std::vector<Head>> List(const std::string& after_id, size_t most) = 0;

  // The ids of some of the sessions that expired before `now`.
  virtual absl::StatusOr<std::vector<std::string>> Expired(int64_t now) = 0;

  // Removes what interrupted writes left behind.
  virtual absl::Status Tidy() = 0;
};

}  // namespace gradus::store
