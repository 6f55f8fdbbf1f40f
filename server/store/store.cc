#include "gradus/server/store/store.h"

#include <absl/random/random.h>

#include <algorithm>

#include "gradus/core/base/digest.h"

namespace gradus::store {
namespace {

// Above this size, a segment's extra sync costs less than writing the bytes to SQLite's log and
// then again to its pages.
constexpr size_t kLargestInlinePayload = size_t{64} << 10;

// Records are deleted so many at a time, so that steps get their turns.
constexpr uint64_t kRecordsAtOnce = 512;

// Staged records are safe from Sweep for this many microseconds.
constexpr int64_t kStagingTime = int64_t{10} * 60 * 1'000'000;

struct RecordName {
  std::string_view uid;
  RecordKind kind;
  uint64_t revision;
};

uint64_t DigestOf(std::initializer_list<std::string_view> parts) {
  uint64_t digest = 0;
  for (const std::string_view part : parts) digest = core::Digest(part, digest);
  return digest;
}

// It covers the record's name as well as its header, so a record in the wrong place is damage too.
uint64_t RecordChecksum(const RecordName& name, const Blob& blob, std::string_view header) {
  using core::BytesOf;
  return DigestOf({name.uid, BytesOf(name.kind), BytesOf(name.revision), BytesOf(blob.id),
                   BytesOf(blob.size), header});
}

absl::Status InsertRecord(Sql& sql, const RecordName& name, uint64_t head_checksum,
                          const Record& record, const Blob& blob) {
  std::string payload;
  if (blob.id == 0) {
    payload.reserve(blob.size);
    for (const std::string_view part : record.payload) payload += part;
  }
  return sql.Send(
      "INSERT INTO gradus.session_records VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
      {name.uid, static_cast<uint64_t>(name.kind), name.revision, head_checksum, blob.id, blob.size,
       RecordChecksum(name, blob, record.header), record.header, payload});
}

absl::Status CheckHeadMatched(const Sql& sql) {
  if (sql.changed()) return absl::OkStatus();
  return core::Error(kHeadMoved, "another server is changing the session; try again");
}

// This is the compare-and-set.
absl::Status MoveHead(Sql& sql, uint64_t previous, const Head& head, uint64_t checksum) {
  GRADUS_RETURN_IF_ERROR(sql.Run(
      "UPDATE gradus.session_heads SET revision = $2, expires = $3, checksum = $4, summary = $5"
      " WHERE uid = $1 AND revision = $2 - 1 AND checksum = $6",
      {head.uid, head.revision, head.expires, checksum, head.summary, previous}));
  return CheckHeadMatched(sql);
}

// The contributions to the abandoned branch's round go to a uid of their own, for Sweep to delete.
absl::Status BeginBranch(Sql& sql, const Head& head) {
  GRADUS_RETURN_IF_ERROR(sql.Run(
      "UPDATE gradus.session_heads SET snapshot_revision = revision WHERE uid = $1", {head.uid}));
  const std::string abandoned = fmt::format("{}-{}", head.uid, head.revision);
  GRADUS_RETURN_IF_ERROR(
      sql.Run("UPDATE gradus.session_records SET uid = $2 WHERE uid = $1 AND kind = 2",
              {head.uid, abandoned}));
  if (!sql.changed()) return absl::OkStatus();
  return sql.Run("INSERT INTO gradus.unfinished_deletes VALUES ($1, 0)", {abandoned});
}

absl::Status CheckStillStaged(const Sql& sql) {
  if (sql.changed()) return absl::OkStatus();
  return core::Error(kHeadMoved, "the copy of the session's record took too long; try again");
}

absl::Status NoSuchSession(const SessionName& name) {
  return core::Error(kNoSuchSession, "there is no session {}", core::Quote(name.id));
}

}  // namespace

Head HeadFrom(const Sql::Row& row) {
  Head head{.name = SessionName::FromKey(row.Bytes(0)),
            .uid = row.Bytes(1),
            .revision = row.Unsigned(2),
            .snapshot_revision = row.Unsigned(3),
            .summary = row.Bytes(6),
            .expires = row.Optional(4)};
  return row.Unsigned(5) == head.Checksum() ? head : Head{.name = head.name};
}

bool IsSoundRecord(const Sql::Row& row) {
  const std::string uid = row.Bytes(0);
  const RecordName name{uid, static_cast<RecordKind>(row.Unsigned(1)), row.Unsigned(2)};
  return row.Unsigned(1) == static_cast<uint64_t>(name.kind) &&
         row.Unsigned(6) == RecordChecksum(name, {row.Unsigned(4), row.Unsigned(5)}, row.Bytes(7));
}

absl::Status InsertHead(Sql& sql, const Head& head) {
  GRADUS_RETURN_IF_ERROR(sql.Run(
      "INSERT INTO gradus.session_heads VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
      {head.name.ToKey(), head.uid, head.revision, head.snapshot_revision, head.expires,
       head.Checksum(), head.summary}));
  if (sql.changed()) return absl::OkStatus();
  return core::Error(kIdTaken, "session {} already exists", core::Quote(head.name.id));
}

std::string UidForLost(const SessionName& name) {
  return fmt::format("lost-{:016x}", core::Digest(name.ToKey()));
}

uint64_t NewBlobId() { return absl::Uniform<uint64_t>(absl::BitGen(), 1, INT64_MAX); }

SessionName SessionName::FromKey(const std::string& key) {
  const size_t slash = key.find('/');
  return {key.substr(0, slash), key.substr(slash + 1)};
}

// It leaves out the snapshot's revision, since a wrong one names a record that is missing.
uint64_t Head::Checksum() const {
  return DigestOf({name.tenant, name.id, uid, core::BytesOf(revision), summary});
}

size_t Record::payload_size() const {
  size_t total = 0;
  for (const std::string_view part : payload) total += part.size();
  return total;
}

absl::Status Store::Commit(Transaction transaction) {
  absl::Status result = Prepare(transaction);
  if (result.ok()) CommitEach({&transaction, 1}, {&result, 1});
  return result;
}

bool Store::HasLargePayload(Transaction transaction) {
  return std::ranges::any_of(transaction, [](const Revision& revision) {
    return revision.record.payload_size() > kLargestInlinePayload;
  });
}

absl::Status Store::Prepare(Transaction transaction) {
  for (size_t i = 0; i < transaction.size(); ++i) {
    const absl::StatusOr<Blob> blob = PrepareBlob(transaction[i].record);
    if (!blob.ok()) {
      for (const Revision& earlier : transaction.first(i)) FinishBlob(earlier.blob, blob.status());
      return blob.status();
    }
    transaction[i].blob = *blob;
  }
  return absl::OkStatus();
}

absl::StatusOr<Blob> Store::PrepareBlob(const Record& record) {
  Blob blob{.size = record.payload_size()};
  if (blob.size <= kLargestInlinePayload) return blob;
  const absl::StatusOr<uint64_t> id = blobs_->Prepare(record.payload, blob.size);
  GRADUS_RETURN_IF_ERROR(NoteFailure(id.status()));
  blob.id = *id;
  return blob;
}

void Store::FinishBlob(const Blob& blob, const absl::Status& outcome) {
  if (blob.id != 0 && !outcome.ok()) blobs_->MarkUncertain(blob);
}

void Store::CommitEach(std::span<const Transaction> prepared, std::span<absl::Status> results) {
  database_->WriteEach([&](size_t i, Sql& sql) { return WriteRevisions(sql, prepared[i]); },
                       results);
  std::vector<CommitNote> notes;
  for (size_t i = 0; i < prepared.size(); ++i) {
    NoteFailure(results[i]).IgnoreError();
    for (const auto& [previous, head, record, claims_staged, blob] : prepared[i]) {
      FinishBlob(blob, results[i]);
      if (results[i].ok() && !shared())
        notes.push_back({head.name.ToKey(), head.uid, head.revision});
    }
  }
  // The commits are durable without their notes, which are only a second line of defence.
  if (!notes.empty()) database_->Note(notes).IgnoreError();
}

absl::Status Store::Write(Database::Job job) { return NoteFailure(database_->Write(job)); }

absl::Status Store::NoteFailure(absl::Status status) {
  if (core::HasReason(status, kStoreFailed)) write_failed_ = true;
  return status;
}

absl::Status Store::WriteRevisions(Sql& sql, Transaction transaction) {
  // The blobs go first, so that no head is locked while they are sent.
  for (const Revision& revision : transaction) {
    if (revision.blob.id != 0)
      GRADUS_RETURN_IF_ERROR(blobs_->Insert(sql, revision.blob.id, revision.record.payload));
  }
  for (const auto& [previous, head, record, claims_staged, blob] : transaction) {
    const uint64_t checksum = head.Checksum();
    GRADUS_RETURN_IF_ERROR(previous ? MoveHead(sql, *previous, head, checksum)
                                    : InsertHead(sql, head));
    const bool is_snapshot = !previous || head.snapshot_revision == head.revision;
    const RecordKind kind = is_snapshot ? RecordKind::kSnapshot : RecordKind::kEntry;
    if (previous && is_snapshot) GRADUS_RETURN_IF_ERROR(BeginBranch(sql, head));
    if (claims_staged) {
      GRADUS_RETURN_IF_ERROR(sql.Run(
          "DELETE FROM gradus.unfinished_deletes WHERE uid = $1 AND not_before > 0", {head.uid}));
      GRADUS_RETURN_IF_ERROR(CheckStillStaged(sql));
    }
    GRADUS_RETURN_IF_ERROR(
        InsertRecord(sql, {head.uid, kind, head.revision}, checksum, record, blob));
  }
  const int64_t created = std::ranges::count_if(
      transaction, [](const Revision& revision) { return !revision.previous_head; });
  if (created == 0) return absl::OkStatus();
  return sql.Run("UPDATE gradus.counters SET sessions = sessions + $1", {created});
}

absl::Status Store::Compact(const std::string& uid, uint64_t revision, uint64_t head_checksum,
                            const Record& snapshot, uint64_t keep_from) {
  uint64_t base = revision;
  if (keep_from < revision) {
    GRADUS_ASSIGN_OR_RETURN(base, SnapshotFor(uid, keep_from));
  }
  GRADUS_ASSIGN_OR_RETURN(const Blob blob, PrepareBlob(snapshot));
  // The snapshots before the base and the entries up to it go a few at a time. If this is
  // interrupted, the next compaction removes the rest.
  uint64_t deleted = 0;
  const auto delete_some = [&](Sql& sql, Sql::Visitor visit) {
    deleted = 0;
    return sql.Query(
        "DELETE FROM gradus.session_records WHERE (uid, kind, revision) IN ("
        " SELECT uid, kind, revision FROM gradus.session_records"
        "  WHERE uid = $1 AND kind = 0 AND revision < $2 UNION ALL"
        " SELECT uid, kind, revision FROM gradus.session_records"
        "  WHERE uid = $1 AND kind = 1 AND revision <= $2 LIMIT $3)"
        " RETURNING blob_id, payload_size",
        {uid, base, kRecordsAtOnce}, [&](const Sql::Row& row) {
          ++deleted;
          visit(row);
        });
  };
  absl::Status status = DeleteRecords([&](Sql& sql, Sql::Visitor visit) {
    if (blob.id != 0) GRADUS_RETURN_IF_ERROR(blobs_->Insert(sql, blob.id, snapshot.payload));
    GRADUS_RETURN_IF_ERROR(
        sql.Run("UPDATE gradus.session_heads SET snapshot_revision = $2 WHERE uid = $1 AND "
                "snapshot_revision < $2"
                " AND EXISTS (SELECT 1 FROM gradus.session_records"
                "  WHERE uid = $1 AND kind = 1 AND revision = $2 AND head_checksum = $3)",
                {uid, revision, head_checksum}));
    GRADUS_RETURN_IF_ERROR(CheckHeadMatched(sql));
    GRADUS_RETURN_IF_ERROR(
        InsertRecord(sql, {uid, RecordKind::kSnapshot, revision}, head_checksum, snapshot, blob));
    return delete_some(sql, visit);
  });
  FinishBlob(blob, status);
  while (status.ok() && deleted == kRecordsAtOnce) status = DeleteRecords(delete_some);
  return status;
}

absl::Status Store::Stage(const std::string& uid, std::span<const NamedRecord> records,
                          bool is_first, int64_t now) {
  std::vector<Blob> blobs;
  const auto write = [&](Sql& sql) {
    GRADUS_RETURN_IF_ERROR(sql.Run(is_first
                                       ? "INSERT INTO gradus.unfinished_deletes VALUES ($1, $2)"
                                       : "UPDATE gradus.unfinished_deletes SET not_before = $2 "
                                         "WHERE uid = $1 AND not_before > 0",
                                   {uid, now + kStagingTime}));
    GRADUS_RETURN_IF_ERROR(CheckStillStaged(sql));
    for (size_t i = 0; i < records.size(); ++i) {
      const auto& [kind, revision, record] = records[i];
      if (blobs[i].id != 0)
        GRADUS_RETURN_IF_ERROR(blobs_->Insert(sql, blobs[i].id, record.payload));
      GRADUS_RETURN_IF_ERROR(InsertRecord(sql, {uid, kind, revision}, 0, record, blobs[i]));
    }
    return absl::OkStatus();
  };
  absl::Status status;
  for (size_t i = 0; i < records.size() && status.ok(); ++i) {
    const absl::StatusOr<Blob> blob = PrepareBlob(records[i].record);
    status = blob.status();
    if (status.ok()) blobs.push_back(*blob);
  }
  if (status.ok()) status = Write(write);
  for (const Blob& blob : blobs) FinishBlob(blob, status);
  return status;
}

absl::Status Store::Unstage(const std::string& uid) {
  bool is_unclaimed = false;
  GRADUS_RETURN_IF_ERROR(Write([&](Sql& sql) {
    absl::Status status =
        sql.Run("UPDATE gradus.unfinished_deletes SET not_before = 0 WHERE uid = $1", {uid});
    is_unclaimed = sql.changed();
    return status;
  }));
  return is_unclaimed ? FinishDelete(uid) : absl::OkStatus();
}

// `statements` shows the visitor the blob_id and payload_size of each record that it deletes.
absl::Status Store::DeleteRecords(
    const std::function<absl::Status(Sql&, Sql::Visitor)>& statements) {
  std::vector<Blob> freed;
  absl::Status status = Write([&](Sql& sql) {
    freed.clear();
    GRADUS_RETURN_IF_ERROR(statements(sql, [&](const Sql::Row& row) {
      if (row.Unsigned(0) != 0) freed.push_back({row.Unsigned(0), row.Unsigned(1)});
    }));
    for (const Blob& blob : freed) GRADUS_RETURN_IF_ERROR(blobs_->Delete(sql, blob.id));
    return absl::OkStatus();
  });
  for (const Blob& blob : freed) status.ok() ? blobs_->Release(blob) : blobs_->MarkUncertain(blob);
  return status;
}

absl::Status Store::AddContribution(const std::string& uid, uint64_t head_checksum,
                                    const ContributionName& name, uint64_t digest,
                                    const Record& record) {
  GRADUS_ASSIGN_OR_RETURN(const Blob blob, PrepareBlob(record));
  CommitNote note{.uid = uid};
  absl::Status status = Write([&](Sql& sql) {
    if (blob.id != 0) GRADUS_RETURN_IF_ERROR(blobs_->Insert(sql, blob.id, record.payload));
    // This changes nothing, but locks the head against other servers until the commit.
    GRADUS_RETURN_IF_ERROR(sql.Query(
        "UPDATE gradus.session_heads SET revision = revision WHERE uid = $1 AND checksum = $2"
        " RETURNING name, revision",
        {uid, head_checksum},
        [&](const Sql::Row& row) { note = {row.Bytes(0), uid, row.Unsigned(1)}; }));
    GRADUS_RETURN_IF_ERROR(CheckHeadMatched(sql));
    if (!shared()) {
      GRADUS_RETURN_IF_ERROR(WriteSomething(sql));
      GRADUS_ASSIGN_OR_RETURN(note.headless_writes,
                              sql.Number("SELECT headless_writes FROM gradus.counters"));
    }
    GRADUS_ASSIGN_OR_RETURN(const uint64_t taken,
                            sql.Number("SELECT count(*) FROM gradus.session_records WHERE uid = $1 "
                                       "AND kind = 2 AND revision = $2",
                                       {uid, name.place()}));
    if (taken > 0) return core::Error(kIdTaken, "worker {} has contributed already", name.worker);
    return InsertRecord(sql, {uid, RecordKind::kContribution, name.place()}, digest, record, blob);
  });
  FinishBlob(blob, status);
  if (status.ok()) database_->Note({&note, 1}).IgnoreError();
  return status;
}

absl::StatusOr<std::map<uint32_t, uint64_t>> Store::Contributions(const std::string& uid,
                                                                  uint64_t step) {
  const uint64_t first = ContributionName{step}.place();
  std::map<uint32_t, uint64_t> digests;
  GRADUS_RETURN_IF_ERROR(database_->Read([&](Sql& sql) {
    return sql.Query(
        "SELECT revision, head_checksum FROM gradus.session_records"
        " WHERE uid = $1 AND kind = 2 AND revision >= $2 AND revision < $3",
        {uid, first, ContributionName{step + 1}.place()},
        [&](const Sql::Row& row) { digests[row.Unsigned(0) - first] = row.Unsigned(1); });
  }));
  return digests;
}

absl::Status Store::RemoveContributions(const std::string& uid, const ContributionName& first,
                                        const ContributionName& last) {
  return DeleteRecords([&](Sql& sql, Sql::Visitor visit) {
    return sql.Query(
        "DELETE FROM gradus.session_records WHERE uid = $1 AND kind = 2 AND revision BETWEEN $2 "
        "AND $3"
        " RETURNING blob_id, payload_size",
        {uid, first.place(), last.place()}, visit);
  });
}

absl::Status Store::Postpone(const std::string& uid, int64_t expires) {
  return Write([&](Sql& sql) {
    return sql.Run("UPDATE gradus.session_heads SET expires = $1 WHERE uid = $2 AND expires < $1",
                   {expires, uid});
  });
}

absl::Status Store::Delete(const SessionName& name, const std::string& uid,
                           std::optional<int64_t> expired_by) {
  if (!shared() && absl::IsNotFound(ReadHead(name).status())) return NoSuchSession(name);
  const CommitNote note{.key = name.ToKey()};
  GRADUS_RETURN_IF_ERROR(database_->Note({&note, 1}));
  // Only the head goes in this commit, which is therefore small enough for a full disk.
  std::optional<std::string> found;
  GRADUS_RETURN_IF_ERROR(Write([&](Sql& sql) {
    found.reset();
    GRADUS_RETURN_IF_ERROR(sql.Query(
        "DELETE FROM gradus.session_heads WHERE name = $1 AND (uid = $2 OR length($2) = 0)"
        " AND (expires < $3 OR $3 IS NULL) RETURNING uid",
        {note.key, uid, expired_by}, [&](const Sql::Row& row) { found = row.Bytes(0); }));
    // A client takes NOT_FOUND to mean that its earlier attempt succeeded.
    if (!found) return shared() ? WriteSomething(sql) : absl::OkStatus();
    GRADUS_RETURN_IF_ERROR(sql.Run(
        "INSERT INTO gradus.unfinished_deletes VALUES ($1, 0) ON CONFLICT DO NOTHING", {*found}));
    return sql.Run("UPDATE gradus.counters SET sessions = sessions - 1");
  }));
  if (!found) return NoSuchSession(name);
  // The session is gone whatever comes of these two, and Sweep finishes what they leave.
  FinishDelete(*found).IgnoreError();
  EraseDeleted().IgnoreError();
  return absl::OkStatus();
}

absl::Status Store::FinishDelete(const std::string& uid) {
  needs_erasing_ = true;
  for (uint64_t at_once = kRecordsAtOnce;;) {
    uint64_t deleted = 0;
    const absl::Status status = DeleteRecords([&](Sql& sql, Sql::Visitor visit) {
      deleted = 0;
      GRADUS_RETURN_IF_ERROR(sql.Query(
          "DELETE FROM gradus.session_records WHERE (uid, kind, revision) IN (SELECT uid, kind, "
          "revision"
          " FROM gradus.session_records WHERE uid = $1 LIMIT $2) RETURNING blob_id, payload_size",
          {uid, at_once}, [&](const Sql::Row& row) {
            ++deleted;
            visit(row);
          }));
      if (deleted == at_once) return absl::OkStatus();
      return sql.Run("DELETE FROM gradus.unfinished_deletes WHERE uid = $1", {uid});
    });
    // On a full disk, a commit must fit in the reserve of SQLite's log.
    if (IsDiskFull(status) && at_once > 1) {
      at_once /= 2;
    } else if (!status.ok() || deleted < at_once) {
      return status;
    }
  }
}

absl::Status Store::EraseDeleted() {
  // Any spare segment may hold the data of a deleted session.
  absl::Status status = blobs_->Sweep(/*all_spares=*/true);
  status.Update(database_->Erase());
  needs_erasing_ = !status.ok();
  return status;
}

absl::Status Store::Sweep(int64_t now) {
  std::map<std::string, bool> unfinished;
  GRADUS_RETURN_IF_ERROR(database_->Read([&](Sql& sql) {
    return sql.Query("SELECT uid, not_before FROM gradus.unfinished_deletes WHERE not_before <= $1",
                     {now},
                     [&](const Sql::Row& row) { unfinished[row.Bytes(0)] = row.Unsigned(1) > 0; });
  }));
  for (const auto& [uid, is_staged] : unfinished)
    GRADUS_RETURN_IF_ERROR(is_staged ? Unstage(uid) : FinishDelete(uid));
  return needs_erasing_ ? EraseDeleted() : blobs_->Sweep(/*all_spares=*/false);
}

absl::Status Store::CheckHealth() {
  const bool after_failure = write_failed_.exchange(false);
  GRADUS_RETURN_IF_ERROR(NoteFailure(database_->CheckWritable(after_failure)));
  return after_failure ? Write(WriteSomething) : Count().status();
}

absl::StatusOr<Head> Store::ReadHead(const SessionName& name) {
  GRADUS_ASSIGN_OR_RETURN(
      const auto heads,
      Heads("SELECT * FROM gradus.session_heads WHERE name = $1", {name.ToKey()}));
  if (heads.empty()) return NoSuchSession(name);
  if (heads[0].uid.empty()) return core::Error(core::kDamaged, "the stored head is damaged");
  return heads[0];
}

absl::StatusOr<StoredRecord> Store::Read(const std::string& uid, RecordKind kind,
                                         uint64_t revision) {
  StoredRecord record;
  Blob blob;
  std::optional<uint64_t> checksum;
  GRADUS_RETURN_IF_ERROR(database_->Read([&](Sql& sql) {
    return sql.Query(
        "SELECT blob_id, payload_size, checksum, header, payload FROM gradus.session_records"
        " WHERE uid = $1 AND kind = $2 AND revision = $3",
        {uid, static_cast<uint64_t>(kind), revision}, [&](const Sql::Row& row) {
          blob = {row.Unsigned(0), row.Unsigned(1)};
          checksum = row.Unsigned(2);
          record = {.header = row.Bytes(3), .payload = core::FromString(row.Bytes(4))};
        });
  }));
  if (checksum != RecordChecksum({uid, kind, revision}, blob, record.header)) {
    return core::Error(core::kDamaged, "the stored {} at revision {} is {}", NameOf(kind), revision,
                       checksum ? "damaged" : "missing");
  }
  record.size = record.header.size() + blob.size;
  if (blob.id == 0) return record;
  GRADUS_ASSIGN_OR_RETURN(record.payload, blobs_->Read(blob));
  return record;
}

absl::StatusOr<uint64_t> Store::SnapshotFor(const std::string& uid, uint64_t revision) {
  GRADUS_ASSIGN_OR_RETURN(
      const uint64_t after,
      database_->ReadNumber(
          "SELECT revision + 1 FROM gradus.session_records WHERE uid = $1 AND kind = 0"
          " AND revision <= $2 ORDER BY revision DESC LIMIT 1",
          {uid, revision}));
  if (after > 0 && after - 1 <= revision) return after - 1;
  return core::Error(core::kDamaged, "the stored snapshot before revision {} is missing", revision);
}

absl::StatusOr<std::vector<Head>> Store::List(const SessionName& after, size_t most) {
  const std::string past_tenant = after.tenant + static_cast<char>('/' + 1);
  return Heads(
      "SELECT * FROM gradus.session_heads WHERE name > $1 AND name < $2 ORDER BY name LIMIT $3",
      {after.ToKey(), past_tenant, uint64_t{most}});
}

absl::StatusOr<std::vector<Head>> Store::ListAll(const std::string& after_key, size_t most) {
  return Heads("SELECT * FROM gradus.session_heads WHERE name > $1 ORDER BY name LIMIT $2",
               {after_key, uint64_t{most}});
}

absl::StatusOr<std::vector<Head>> Store::Expired(int64_t now) {
  return Heads("SELECT * FROM gradus.session_heads WHERE expires < $1 LIMIT 1000", {now});
}

absl::StatusOr<std::vector<Head>> Store::Heads(const char* sql, Sql::Parameters parameters) {
  std::vector<Head> heads;
  GRADUS_RETURN_IF_ERROR(database_->Read([&](Sql& connection) {
    heads.clear();
    return connection.Query(sql, parameters,
                            [&](const Sql::Row& row) { heads.push_back(HeadFrom(row)); });
  }));
  return heads;
}

}  // namespace gradus::store
