#include "gradus/server/store/sqlite_store.h"

#include "gradus/server/store/sqlite_folder.h"
#include "gradus/server/store/sqlite_records.h"

namespace gradus::store {
namespace {

// It leaves out the snapshot's revision: a wrong one names a record that is missing.
uint64_t HeadChecksum(const Head& head) {
  return core::Record()(head.id, head.uid, head.revision, head.summary).Fingerprint();
}

// From `SELECT * FROM heads`. A damaged head has only its id.
Head HeadFrom(const Sqlite::Row& row) {
  Head head{.id = row.Bytes(0),
            .uid = row.Bytes(1),
            .revision = row.Unsigned(2),
            .snapshot_revision = row.Unsigned(3),
            .summary = row.Bytes(6),
            .expires = row.Optional(4)};
  return row.Unsigned(5) == HeadChecksum(head) ? head : Head{.id = head.id};
}

absl::Status CheckMoved(const Sqlite& database, const Head& head) {
  if (database.changed()) return absl::OkStatus();
  return core::Error(kHeadMoved, "session {} changed in the store; try again",
                     core::Quote(head.id));
}

class SqliteStore final : public Store {
 public:
  explicit SqliteStore(SqliteFolder folder)
      : lock_(std::move(folder.lock)), commits_(std::move(folder.database)), records_(commits_) {}

  absl::Status Create(const Head& head, const core::Record& snapshot) override {
    return records_.Write(
        {head.uid, RecordKind::kSnapshot, head.revision}, snapshot, [&](Sqlite& database) {
          GRADUS_RETURN_IF_ERROR(database.Run(
              "INSERT INTO heads VALUES (?1, ?2, ?3, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING",
              {head.id, head.uid, head.revision, head.expires, HeadChecksum(head), head.summary}));
          if (database.changed()) return absl::OkStatus();
          return core::Error(kIdTaken, "session {} already exists", core::Quote(head.id));
        });
  }

  absl::Status Append(const Head& head, const core::Record& entry) override {
    const uint64_t checksum = HeadChecksum(head);
    return records_.Write(
        {head.uid, RecordKind::kEntry, head.revision}, entry, [&](Sqlite& database) {
          GRADUS_RETURN_IF_ERROR(database.Run(
              "UPDATE heads SET revision = ?2, expires = ?3, checksum = ?4, summary = ?5"
              " WHERE uid = ?1 AND revision = ?2 - 1",
              {head.uid, head.revision, head.expires, checksum, head.summary}));
          return CheckMoved(database, head);
        });
  }

  absl::Status Compact(const Head& head, const core::Record& snapshot) override {
    GRADUS_RETURN_IF_ERROR(records_.Write(
        {head.uid, RecordKind::kSnapshot, head.revision}, snapshot, [&](Sqlite& database) {
          GRADUS_RETURN_IF_ERROR(database.Run(
              "UPDATE heads SET snapshot_revision = ?2 WHERE uid = ?1 AND revision = ?2",
              {head.uid, head.revision}));
          GRADUS_RETURN_IF_ERROR(CheckMoved(database, head));
          return SqliteRecords::Drop(database, head.uid);
        }));
    records_.Sweep().IgnoreError();  // Tidy tries again.
    return absl::OkStatus();
  }

  absl::Status SetExpiry(const std::string& uid, int64_t expires) override {
    return commits_.Write([&](Sqlite& database) {
      return database.Run("UPDATE heads SET expires = ? WHERE uid = ?", {expires, uid});
    });
  }

  absl::Status Delete(const std::string& id, const std::string& uid) override {
    GRADUS_RETURN_IF_ERROR(commits_.Write([&](Sqlite& database) {
      std::optional<std::string> found;
      GRADUS_RETURN_IF_ERROR(
          database.Run("DELETE FROM heads WHERE id = ?1 AND ?2 IN (uid, x'') RETURNING uid",
                       {id, uid}, [&](const Sqlite::Row& row) { found = row.Bytes(0); }));
      return found ? SqliteRecords::Drop(database, *found) : NoSuchSession(id);
    }));
    // The session is gone whatever comes of this; free pages are used again in any case.
    if (records_.Sweep().ok()) Shrink().IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<Head> ReadHead(const std::string& id) override {
    GRADUS_ASSIGN_OR_RETURN(const auto heads, Heads("SELECT * FROM heads WHERE id = ?", {id}));
    if (heads.empty()) return NoSuchSession(id);
    if (heads[0].uid.empty()) return core::Error(core::kDamaged, "the stored head is damaged");
    return heads[0];
  }

  core::Reader::Source Read(const std::string& uid, RecordKind kind, uint64_t revision) override {
    return records_.Read({uid, kind, revision});
  }

  absl::StatusOr<std::vector<Head>> List(const std::string& after_id, size_t most) override {
    return Heads("SELECT * FROM heads WHERE id > ? ORDER BY id LIMIT ?",
                 {after_id, uint64_t{most}});
  }

  absl::StatusOr<std::vector<std::string>> Expired(int64_t now) override {
    GRADUS_ASSIGN_OR_RETURN(const auto heads,
                            Heads("SELECT * FROM heads WHERE expires < ? LIMIT 1000", {now}));
    std::vector<std::string> ids;
    for (const Head& head : heads) ids.push_back(head.id);
    return ids;
  }

  absl::Status Tidy() override { return records_.Sweep(); }

 private:
  absl::StatusOr<std::vector<Head>> Heads(const char* sql,
                                          std::initializer_list<Sqlite::Parameter> parameters) {
    std::vector<Head> heads;
    GRADUS_RETURN_IF_ERROR(commits_.Alone([&](Sqlite& database) {
      return database.Run(sql, parameters,
                          [&](const Sqlite::Row& row) { heads.push_back(HeadFrom(row)); });
    }));
    return heads;
  }

  // Hands free pages back to the file system, a few at a time. Under 1 MiB is not worth the syncs.
  absl::Status Shrink() {
    static constexpr uint64_t kPagesAtOnce = 256;
    uint64_t free_pages = 0;
    GRADUS_RETURN_IF_ERROR(commits_.Alone([&](Sqlite& database) -> absl::Status {
      GRADUS_ASSIGN_OR_RETURN(free_pages, database.Number("PRAGMA freelist_count"));
      return absl::OkStatus();
    }));
    if (free_pages < kPagesAtOnce) return absl::OkStatus();
    for (uint64_t freed = 0; freed < free_pages; freed += kPagesAtOnce) {
      GRADUS_RETURN_IF_ERROR(commits_.Write([](Sqlite& database) {
        return database.RunScript(fmt::format("PRAGMA incremental_vacuum({})", kPagesAtOnce));
      }));
    }
    return commits_.Alone(
        [](Sqlite& database) { return database.RunScript("PRAGMA wal_checkpoint(TRUNCATE)"); });
  }

  const LockFile lock_;
  GroupCommit commits_;
  SqliteRecords records_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqliteStore(const std::filesystem::path& folder,
                                                       const char* vfs) {
  GRADUS_ASSIGN_OR_RETURN(SqliteFolder opened, OpenFolder(folder, vfs));
  // No one else writes here, so whatever was being staged will never be finished. A full disk must
  // not keep the server from starting, and the next start tries again.
  opened.database->Run("UPDATE loose SET abandoned = 1 WHERE NOT abandoned").IgnoreError();
  return std::make_unique<SqliteStore>(std::move(opened));
}

}  // namespace gradus::store
