#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradus/server/store/blobs.h"

namespace gradus::store {

inline constexpr core::Reason kNoSuchSession{absl::StatusCode::kNotFound, "NO_SUCH_SESSION"};
inline constexpr core::Reason kIdTaken{absl::StatusCode::kAlreadyExists, "ID_TAKEN"};
// The compare-and-set failed, because the caller's copy of the session is out of date.
inline constexpr core::Reason kHeadMoved{absl::StatusCode::kUnavailable, "HEAD_MOVED"};

// Each tenant has its own ids. No tenant's name holds a '/'.
struct SessionName {
  std::string tenant;  // It is empty for the default tenant.
  std::string id;

  // The name as one text, "tenant/id".
  std::string ToKey() const { return tenant + "/" + id; }
  static SessionName FromKey(const std::string& key);

  auto operator<=>(const SessionName&) const = default;
};

// A stored session is a snapshot and the log entries after it, up to the revision of its head.
struct Head {
  SessionName name;
  std::string uid;  // It is the one that the session began with, and a rewind does not change it.
  uint64_t revision = 0;
  uint64_t snapshot_revision = 0;
  // It describes the session for listing. A repair empties it if the session has lost commits.
  std::string summary;
  std::optional<int64_t> expires;  // It is in microseconds since 1970.

  // Since the summary has the time in it, this also tells apart two histories that reach the same
  // revision, as they can after the database is restored from a backup.
  uint64_t Checksum() const;
};

// The uid of a session that is so damaged that its own is not known.
std::string UidForLost(const SessionName& name);

enum class RecordKind : uint8_t { kSnapshot, kEntry, kContribution };

constexpr std::string_view NameOf(RecordKind kind) {
  if (kind == RecordKind::kContribution) return "contribution";
  return kind == RecordKind::kSnapshot ? "snapshot" : "log entry";
}

// A snapshot or a log entry, as bytes. The store checks the header when it is read back. The header
// must hold checksums by which its reader checks the payload.
struct Record {
  std::string header;
  std::vector<std::string_view> payload;
  std::shared_ptr<const void> owner;  // It keeps the payload alive.

  size_t payload_size() const;
  size_t size() const { return header.size() + payload_size(); }
};

struct StoredRecord {
  std::string header;
  core::ByteSource payload;
  size_t size = 0;  // It counts the header and the payload.
};

struct NamedRecord {
  RecordKind kind;
  uint64_t revision;
  Record record;
};

// One new revision of one session. Its record is a snapshot if the head's snapshot is at that
// revision, and otherwise a log entry. A snapshot begins a branch, which has no open round.
struct Revision {
  // The checksum of the head that this replaces. If it is unset, the session is new.
  std::optional<uint64_t> previous_head;
  Head head;
  Record record;
  bool claims_staged = false;  // The new session's past has been staged under its uid.
  Blob blob;                   // Store::Prepare sets this.
};

// The revisions of a transaction are committed in order, and all of them or none.
using Transaction = std::span<Revision>;

// A worker's part in a step that has not been made yet. It is a record whose revision is `place()`.
struct ContributionName {
  static constexpr int kWorkerBits = 16;

  uint64_t step = 0;
  uint32_t worker = 0;

  uint64_t place() const { return step << kWorkerBits | worker; }
};

// Durable sessions. Any thread may call, and every call blocks until the disk has answered. A write
// is on disk when it gives OK. Whatever fails its checksum, or is missing, gives DATA_LOSS.
class Store {
 public:
  Store(std::unique_ptr<Database> database, std::unique_ptr<Blobs> blobs)
      : database_(std::move(database)), blobs_(std::move(blobs)) {}

  // This is the commit point of everything that changes a session. A transaction fails if a head is
  // not where it expects, or if the name of a new session is taken.
  absl::Status Commit(Transaction transaction);

  // The same in two parts, so that many transactions can share a sync while no large payload holds
  // them up. Prepare writes such payloads, and does no I/O unless HasLargePayload.
  static bool HasLargePayload(Transaction transaction);
  absl::Status Prepare(Transaction transaction);
  void CommitEach(std::span<const Transaction> prepared, std::span<absl::Status> results);

  // Makes a snapshot at `revision` the one to load from, and deletes the records that are needed
  // neither for that nor in order to read from `keep_from` on. The head may have moved on, but it
  // must have had `head_checksum` there.
  absl::Status Compact(const std::string& uid, uint64_t revision, uint64_t head_checksum,
                       const Record& snapshot, uint64_t keep_from = UINT64_MAX);

  // Keeps records under a uid that no session has yet. Sweep removes them unless a commit claims
  // them, or more are staged, within some minutes of `now`.
  absl::Status Stage(const std::string& uid, std::span<const NamedRecord> records, bool is_first,
                     int64_t now);
  // Removes them at once, unless they have been claimed.
  absl::Status Unstage(const std::string& uid);

  // Keeps a contribution, with a digest to tell it by, if the head still has `head_checksum`. It
  // gives ID_TAKEN if that worker has one there already.
  absl::Status AddContribution(const std::string& uid, uint64_t head_checksum,
                               const ContributionName& name, uint64_t digest, const Record& record);
  // Gives the digest of each worker's contribution to a step.
  absl::StatusOr<std::map<uint32_t, uint64_t>> Contributions(const std::string& uid, uint64_t step);
  // Removes those from `first` to `last`, both included.
  absl::Status RemoveContributions(const std::string& uid, const ContributionName& first,
                                   const ContributionName& last);

  // PostgreSQL shows a commit whose wait for a standby was cut short. Such a commit may be
  // acknowledged only after this has succeeded.
  absl::Status ConfirmEarlierCommits() {
    return shared() ? Write(WriteSomething) : absl::OkStatus();
  }

  // It never brings an expiry forward, nor gives one to a session that has none.
  absl::Status Postpone(const std::string& uid, int64_t expires);

  // It works on a damaged session too. An empty `uid` matches any. With `expired_by`, the session
  // goes only if it still expires before then.
  absl::Status Delete(const SessionName& name, const std::string& uid,
                      std::optional<int64_t> expired_by = {});

  absl::StatusOr<Head> ReadHead(const SessionName& name);
  absl::StatusOr<StoredRecord> Read(const std::string& uid, RecordKind kind, uint64_t revision);
  // The revision of the last snapshot at or before `revision`.
  absl::StatusOr<uint64_t> SnapshotFor(const std::string& uid, uint64_t revision);

  // Gives that tenant's sessions after that id, in order. A damaged head has only its name.
  absl::StatusOr<std::vector<Head>> List(const SessionName& after, size_t most);
  // The same for all tenants.
  absl::StatusOr<std::vector<Head>> ListAll(const std::string& after_key, size_t most);
  // Gives some of the sessions that expired before `now`.
  absl::StatusOr<std::vector<Head>> Expired(int64_t now);
  // Counts the sessions of all tenants.
  absl::StatusOr<uint64_t> Count() {
    return database_->ReadNumber("SELECT sessions FROM gradus.counters");
  }

  // Removes what interrupted writes have left behind, and what was staged too long before `now`.
  absl::Status Sweep(int64_t now = 0);
  // Refuses if the store is out of reach, or cannot take steps.
  absl::Status CheckHealth();

  // Whether other servers may change what is here.
  bool shared() const { return database_->shared(); }

 private:
  absl::StatusOr<Blob> PrepareBlob(const Record& record);
  absl::Status Write(Database::Job job);
  absl::Status NoteFailure(absl::Status status);
  absl::Status WriteRevisions(Sql& sql, Transaction transaction);
  absl::Status FinishDelete(const std::string& uid);
  absl::Status EraseDeleted();
  void FinishBlob(const Blob& blob, const absl::Status& outcome);
  absl::Status DeleteRecords(const std::function<absl::Status(Sql&, Sql::Visitor)>& statements);
  absl::StatusOr<std::vector<Head>> Heads(const char* sql, Sql::Parameters parameters);

  const std::unique_ptr<Database> database_;
  const std::unique_ptr<Blobs> blobs_;
  std::atomic<bool> write_failed_ = false;
  std::atomic<bool> needs_erasing_ = false;
};

// A repair works on the tables' rows with these. A damaged head has only its name.
Head HeadFrom(const Sql::Row& row);
bool IsSoundRecord(const Sql::Row& row);
absl::Status InsertHead(Sql& sql, const Head& head);

}  // namespace gradus::store
