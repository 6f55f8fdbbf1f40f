#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradus/server/store/records.h"

namespace gradus::store {

inline constexpr core::Reason kNoSuchSession{absl::StatusCode::kNotFound, "NO_SUCH_SESSION"};
inline constexpr core::Reason kIdTaken{absl::StatusCode::kAlreadyExists, "ID_TAKEN"};
// The compare-and-set lost: the caller's copy of the session is out of date.
inline constexpr core::Reason kHeadMoved{absl::StatusCode::kUnavailable, "HEAD_MOVED"};

// Each tenant has its own ids. No tenant's name holds a '/'.
struct SessionName {
  std::string tenant;  // Empty: the default tenant.
  std::string id;

  auto operator<=>(const SessionName&) const = default;
};

// A session is its snapshot, then the log entries after it, up to its head.
struct Head {
  SessionName name;
  std::string uid;
  uint64_t revision = 0;
  uint64_t snapshot_revision = 0;
  std::string summary;             // Enough to list the session without loading it. Opaque here.
  std::optional<int64_t> expires;  // Microseconds since 1970.

  // The head's checksum. Since the summary has the time in it, this also tells apart two histories
  // that reach the same revision, as after the database is restored from a backup.
  uint64_t Stamp() const;
};

// A log entry, and the move of the head that commits it.
struct Commit {
  uint64_t from_stamp = 0;
  Head head;
  core::Record entry;
};

// Durable sessions. Any thread may call. A write is atomic, and is on disk when it returns OK.
// Whatever fails its checksum, or is missing, is DATA_LOSS.
class Store {
 public:
  explicit Store(std::unique_ptr<Database> database)
      : database_(std::move(database)), records_(*database_) {}

  // Adds a session whose snapshot is at `head.revision`, unless the name is taken.
  absl::Status Create(const Head& head, const core::Record& snapshot);

  // The commit point of steps and updates. For each in turn, it moves the head of the session with
  // that uid up by one revision from `from_stamp`. If any head is elsewhere, nothing changes.
  absl::Status Append(std::span<const Commit> commits);

  // Replaces the snapshot and the whole log with a snapshot, if the head is still at this stamp.
  absl::Status Compact(const std::string& uid, uint64_t revision, uint64_t stamp,
                       const core::Record& snapshot);

  // Never brings an expiry forward, nor gives one to a session that has none.
  absl::Status Postpone(const std::string& uid, int64_t expires);

  // Works on a damaged session too. An empty `uid` matches any. With `expired_by`, the session goes
  // only if it still expires before then.
  absl::Status Delete(const SessionName& name, const std::string& uid,
                      std::optional<int64_t> expired_by = {});

  absl::StatusOr<Head> ReadHead(const SessionName& name);

  // The pieces of one record, fetched as they are asked for.
  core::Reader::Source Read(const std::string& uid, RecordKind kind, uint64_t revision) {
    return records_.Read({uid, kind, revision});
  }

  // That tenant's sessions after that id, in order. A damaged head has only its name.
  absl::StatusOr<std::vector<Head>> List(const SessionName& after, size_t most);
  // Some of the sessions that expired before `now`.
  absl::StatusOr<std::vector<Head>> Expired(int64_t now);
  // Of all tenants.
  absl::StatusOr<uint64_t> Count() { return database_->ReadNumber("SELECT sessions FROM totals"); }

  // Removes what interrupted writes left behind.
  absl::Status Tidy() { return records_.Sweep(); }

  // Whether other servers may change what is here.
  bool shared() const { return database_->shared(); }

  // Told how long each Append took. Set it before any other call.
  std::function<void(std::chrono::duration<double>)> on_commit;

 private:
  absl::StatusOr<std::vector<Head>> Heads(const char* sql, Sql::Parameters parameters);

  const std::unique_ptr<Database> database_;
  Records records_;
};

}  // namespace gradus::store
