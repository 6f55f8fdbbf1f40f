#include "gradus/server/store/store.h"

namespace gradus::store {
namespace {

std::string Key(const SessionName& name) { return name.tenant + "/" + name.id; }

// From `SELECT * FROM heads`. A damaged head has only its name.
Head HeadFrom(const Sql::Row& row) {
  const std::string key = row.Bytes(0);
  const size_t slash = key.find('/');
  Head head{.name = {key.substr(0, slash), key.substr(slash + 1)},
            .uid = row.Bytes(1),
            .revision = row.Unsigned(2),
            .snapshot_revision = row.Unsigned(3),
            .summary = row.Bytes(6),
            .expires = row.Optional(4)};
  return row.Unsigned(5) == head.Stamp() ? head : Head{.name = head.name};
}

absl::Status CheckMoved(const Sql& sql) {
  if (sql.changed()) return absl::OkStatus();
  return core::Error(kHeadMoved, "another server is changing the session; try again");
}

absl::Status NoSuchSession(const SessionName& name) {
  return core::Error(kNoSuchSession, "there is no session {}", core::Quote(name.id));
}

}  // namespace

// It leaves out the snapshot's revision: a wrong one names a record that is missing.
uint64_t Head::Stamp() const {
  return core::Record()(Key(name), uid, revision, summary).Fingerprint();
}

absl::Status Store::Create(const Head& head, const core::Record& snapshot) {
  const Records::Item item{{head.uid, RecordKind::kSnapshot, head.revision}, snapshot};
  return records_.Write({&item, 1}, [&](Sql& sql) {
    GRADUS_RETURN_IF_ERROR(sql.Run(
        "INSERT INTO heads VALUES ($1, $2, $3, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        {Key(head.name), head.uid, head.revision, head.expires, head.Stamp(), head.summary}));
    if (!sql.changed())
      return core::Error(kIdTaken, "session {} already exists", core::Quote(head.name.id));
    return sql.Run("UPDATE totals SET sessions = sessions + 1");
  });
}

absl::Status Store::Append(std::span<const Commit> commits) {
  const auto began = std::chrono::steady_clock::now();
  std::vector<Records::Item> items;
  for (const Commit& commit : commits)
    items.push_back({{commit.head.uid, RecordKind::kEntry, commit.head.revision}, commit.entry});
  absl::Status status = records_.Write(items, [&](Sql& sql) {
    for (const auto& [from_stamp, head, entry] : commits) {
      GRADUS_RETURN_IF_ERROR(
          sql.Run("UPDATE heads SET revision = $2, expires = $3, stamp = $4, summary = $5"
                  " WHERE uid = $1 AND revision = $2 - 1 AND stamp = $6",
                  {head.uid, head.revision, head.expires, head.Stamp(), head.summary, from_stamp}));
      GRADUS_RETURN_IF_ERROR(CheckMoved(sql));
    }
    return absl::OkStatus();
  });
  if (on_commit) on_commit(std::chrono::steady_clock::now() - began);
  return status;
}

absl::Status Store::Compact(const std::string& uid, uint64_t revision, uint64_t stamp,
                            const core::Record& snapshot) {
  const Records::Item item{{uid, RecordKind::kSnapshot, revision}, snapshot};
  GRADUS_RETURN_IF_ERROR(records_.Write({&item, 1}, [&](Sql& sql) {
    GRADUS_RETURN_IF_ERROR(sql.Run(
        "UPDATE heads SET snapshot_revision = $2 WHERE uid = $1 AND revision = $2 AND stamp = $3",
        {uid, revision, stamp}));
    GRADUS_RETURN_IF_ERROR(CheckMoved(sql));
    return Records::Drop(sql, uid);
  }));
  records_.Sweep().IgnoreError();  // Tidy tries again.
  return absl::OkStatus();
}

absl::Status Store::Postpone(const std::string& uid, int64_t expires) {
  return database_->Write([&](Sql& sql) {
    return sql.Run("UPDATE heads SET expires = $1 WHERE uid = $2 AND expires < $1", {expires, uid});
  });
}

absl::Status Store::Delete(const SessionName& name, const std::string& uid,
                           std::optional<int64_t> expired_by) {
  GRADUS_RETURN_IF_ERROR(database_->Write([&](Sql& sql) {
    std::optional<std::string> found;
    GRADUS_RETURN_IF_ERROR(sql.Query(
        "DELETE FROM heads WHERE name = $1 AND (uid = $2 OR length($2) = 0)"
        " AND (expires < $3 OR $3 IS NULL) RETURNING uid",
        {Key(name), uid, expired_by}, [&](const Sql::Row& row) { found = row.Bytes(0); }));
    if (!found) return NoSuchSession(name);
    GRADUS_RETURN_IF_ERROR(Records::Drop(sql, *found));
    return sql.Run("UPDATE totals SET sessions = sessions - 1");
  }));
  // The session is gone whatever comes of this; free pages are used again in any case.
  if (records_.Sweep().ok()) database_->Shrink().IgnoreError();
  return absl::OkStatus();
}

absl::StatusOr<Head> Store::ReadHead(const SessionName& name) {
  GRADUS_ASSIGN_OR_RETURN(const auto heads,
                          Heads("SELECT * FROM heads WHERE name = $1", {Key(name)}));
  if (heads.empty()) return NoSuchSession(name);
  if (heads[0].uid.empty()) return core::Error(core::kDamaged, "the stored head is damaged");
  return heads[0];
}

absl::StatusOr<std::vector<Head>> Store::List(const SessionName& after, size_t most) {
  const std::string past_tenant = after.tenant + static_cast<char>('/' + 1);
  return Heads("SELECT * FROM heads WHERE name > $1 AND name < $2 ORDER BY name LIMIT $3",
               {Key(after), past_tenant, uint64_t{most}});
}

absl::StatusOr<std::vector<Head>> Store::Expired(int64_t now) {
  return Heads("SELECT * FROM heads WHERE expires < $1 LIMIT 1000", {now});
}

absl::StatusOr<std::vector<Head>> Store::Heads(const char* sql, Sql::Parameters parameters) {
  std::vector<Head> heads;
  GRADUS_RETURN_IF_ERROR(database_->Read([&](Sql& connection) {
    return connection.Query(sql, parameters,
                            [&](const Sql::Row& row) { heads.push_back(HeadFrom(row)); });
  }));
  return heads;
}

}  // namespace gradus::store
