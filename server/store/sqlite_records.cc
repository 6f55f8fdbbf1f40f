#include "gradus/server/store/sqlite_records.h"

#include <absl/random/random.h>

#include "gradus/core/digest.h"

namespace gradus::store {
namespace {

// A checksum covers a piece's place as well as its bytes, so one in the wrong place is damage too.
uint64_t FirstChecksum(const SqliteRecords::Name& name, uint64_t token, uint64_t pieces,
                       std::string_view data) {
  return core::Digest(
      data, core::Record()(name.uid, name.kind, name.revision, token, pieces).Fingerprint());
}

uint64_t PieceChecksum(uint64_t token, uint64_t position, std::string_view data) {
  return core::Digest(data, token + position);
}

}  // namespace

absl::Status SqliteRecords::Write(const Name& name, const core::Record& record,
                                  GroupCommit::Job condition) {
  const uint64_t pieces = record.pieces();
  const uint64_t token = pieces == 1 ? 0 : absl::Uniform<uint64_t>(absl::BitGen(), 1, INT64_MAX);
  const std::string first = record.Piece(0);
  const uint64_t checksum = FirstChecksum(name, token, pieces, first);

  absl::Status status = token == 0 ? absl::OkStatus() : Stage(token, record);
  if (status.ok()) {
    status = commits_.Write([&](Sqlite& database) {
      GRADUS_RETURN_IF_ERROR(condition(database));
      if (token != 0)
        GRADUS_RETURN_IF_ERROR(database.Run("DELETE FROM loose WHERE token = ?", {token}));
      return database.Run("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)",
                          {name.uid, static_cast<uint64_t>(name.kind), name.revision, token, pieces,
                           checksum, first});
    });
  }
  if (!status.ok() && token != 0) {
    // Should this fail too, the next start finds the token.
    commits_
        .Write([token](Sqlite& database) {
          return database.Run("UPDATE loose SET abandoned = 1 WHERE token = ?", {token});
        })
        .IgnoreError();
  }
  return status;
}

absl::Status SqliteRecords::Stage(uint64_t token, const core::Record& record) {
  for (uint64_t position = 1; position < record.pieces(); ++position) {
    const std::string data = record.Piece(position);
    const uint64_t checksum = PieceChecksum(token, position, data);
    GRADUS_RETURN_IF_ERROR(commits_.Write([&](Sqlite& database) {
      if (position == 1)
        GRADUS_RETURN_IF_ERROR(database.Run("INSERT INTO loose VALUES (?, 0)", {token}));
      return database.Run("INSERT INTO pieces VALUES (?, ?, ?, ?)",
                          {token, position, checksum, data});
    }));
  }
  return absl::OkStatus();
}

core::Reader::Source SqliteRecords::Read(Name name) {
  return [this, name = std::move(name), position = uint64_t{0}, token = uint64_t{0},
          pieces = uint64_t{1}]() mutable -> absl::StatusOr<std::string> {
    if (position == pieces) return "";
    std::string data;
    uint64_t checksum = 0;
    const auto take = [&](const Sqlite::Row& row) {
      checksum = row.Unsigned(0);
      data = row.Bytes(1);
      if (position > 0) return;
      token = row.Unsigned(2);
      pieces = row.Unsigned(3);
    };
    GRADUS_RETURN_IF_ERROR(commits_.Alone([&](Sqlite& database) {
      if (position > 0) {
        return database.Run("SELECT checksum, data FROM pieces WHERE token = ? AND position = ?",
                            {token, position}, take);
      }
      return database.Run(
          "SELECT checksum, data, token, pieces FROM records"
          " WHERE uid = ? AND kind = ? AND revision = ?",
          {name.uid, static_cast<uint64_t>(name.kind), name.revision}, take);
    }));
    if (data.empty() || checksum != (position == 0 ? FirstChecksum(name, token, pieces, data)
                                                   : PieceChecksum(token, position, data))) {
      return core::Error(core::kDamaged, "the stored {} at revision {} is {}",
                         name.kind == RecordKind::kSnapshot ? "snapshot" : "log entry",
                         name.revision, data.empty() ? "missing" : "damaged");
    }
    ++position;
    return data;
  };
}

absl::Status SqliteRecords::Drop(Sqlite& database, const std::string& uid) {
  GRADUS_RETURN_IF_ERROR(database.Run(
      "INSERT OR REPLACE INTO loose SELECT token, 1 FROM records WHERE uid = ? AND token != 0",
      {uid}));
  return database.Run("DELETE FROM records WHERE uid = ?", {uid});
}

absl::Status SqliteRecords::Sweep() {
  while (true) {
    uint64_t token = 0;
    GRADUS_RETURN_IF_ERROR(commits_.Alone([&](Sqlite& database) -> absl::Status {
      GRADUS_ASSIGN_OR_RETURN(token,
                              database.Number("SELECT token FROM loose WHERE abandoned LIMIT 1"));
      return absl::OkStatus();
    }));
    if (token == 0) return absl::OkStatus();
    GRADUS_RETURN_IF_ERROR(commits_.Write([token](Sqlite& database) {
      GRADUS_RETURN_IF_ERROR(database.Run(
          "DELETE FROM pieces WHERE rowid IN (SELECT rowid FROM pieces WHERE token = ? LIMIT 4)",
          {token}));
      if (database.changed()) return absl::OkStatus();
      return database.Run("DELETE FROM loose WHERE token = ?", {token});
    }));
  }
}

}  // namespace gradus::store
