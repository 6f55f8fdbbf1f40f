#include "gradus/server/store/records.h"

#include <absl/random/random.h>

#include <ctime>

#include "gradus/core/base/digest.h"

namespace gradus::store {
namespace {

// A record's own row.
struct FirstPiece {
  uint64_t token = 0;  // 0 if there are no further pieces.
  uint64_t pieces = 1;
  uint64_t checksum = 0;
  std::string data;
};

// A checksum covers a piece's place as well as its bytes, so one in the wrong place is damage too.
uint64_t FirstChecksum(const Records::Name& name, const FirstPiece& first) {
  return core::Digest(
      first.data,
      core::Record()(name.uid, name.kind, name.revision, first.token, first.pieces).Fingerprint());
}

uint64_t PieceChecksum(uint64_t token, uint64_t place, std::string_view data) {
  return core::Digest(data, token + place);
}

absl::Status Insert(Sql& sql, const Records::Name& name, const FirstPiece& first) {
  if (first.token != 0) {
    GRADUS_RETURN_IF_ERROR(
        sql.Run("DELETE FROM loose WHERE token = $1 AND staged != 0", {first.token}));
    if (!sql.changed())
      return core::Error(kStoreFailed, "the write took so long that it was given up for dead");
  }
  return sql.Run("INSERT INTO records VALUES ($1, $2, $3, $4, $5, $6, $7)",
                 {name.uid, static_cast<uint64_t>(name.kind), name.revision, first.token,
                  first.pieces, first.checksum, first.data});
}

absl::Status Damaged(const Records::Name& name, bool missing) {
  return core::Error(core::kDamaged, "the stored {} at revision {} is {}",
                     name.kind == RecordKind::kSnapshot ? "snapshot" : "log entry", name.revision,
                     missing ? "missing" : "damaged");
}

}  // namespace

absl::Status Records::Write(std::span<const Item> items, Database::Job condition) {
  absl::Status status;
  std::vector<FirstPiece> firsts;
  for (const auto& [name, record] : items) {
    FirstPiece& first =
        firsts.emplace_back(FirstPiece{.pieces = record.pieces(), .data = record.Piece(0)});
    if (first.pieces > 1 && status.ok()) {
      first.token = absl::Uniform<uint64_t>(absl::BitGen(), 1, INT64_MAX);
      status = Stage(first.token, record);
    }
    first.checksum = FirstChecksum(name, first);
  }
  if (status.ok()) {
    status = database_.Write([&](Sql& sql) {
      GRADUS_RETURN_IF_ERROR(condition(sql));
      for (size_t i = 0; i < items.size(); ++i)
        GRADUS_RETURN_IF_ERROR(Insert(sql, items[i].name, firsts[i]));
      return absl::OkStatus();
    });
  }
  for (const FirstPiece& first : firsts) {
    if (status.ok() || first.token == 0) continue;
    // Should this fail too, the token is swept when it is old.
    database_
        .Write([&](Sql& sql) {
          return sql.Run("UPDATE loose SET staged = 0 WHERE token = $1", {first.token});
        })
        .IgnoreError();
  }
  return status;
}

absl::Status Records::Stage(uint64_t token, const core::Record& record) {
  for (uint64_t place = 1; place < record.pieces(); ++place) {
    const std::string data = record.Piece(place);
    const uint64_t checksum = PieceChecksum(token, place, data);
    GRADUS_RETURN_IF_ERROR(database_.Write([&](Sql& sql) {
      if (place == 1)
        GRADUS_RETURN_IF_ERROR(
            sql.Run("INSERT INTO loose VALUES ($1, $2)", {token, int64_t{std::time(nullptr)}}));
      return sql.Run("INSERT INTO pieces VALUES ($1, $2, $3, $4)", {token, place, checksum, data});
    }));
  }
  return absl::OkStatus();
}

core::Reader::Source Records::Read(Name name) {
  return [this, name = std::move(name), place = uint64_t{0},
          first = FirstPiece()]() mutable -> absl::StatusOr<std::string> {
    if (place == first.pieces) return "";
    if (place++ == 0) {
      GRADUS_RETURN_IF_ERROR(database_.Read([&](Sql& sql) {
        return sql.Query(
            "SELECT token, pieces, checksum, data FROM records WHERE uid = $1 AND kind = $2 AND "
            "revision = $3",
            {name.uid, static_cast<uint64_t>(name.kind), name.revision}, [&](const Sql::Row& row) {
              first = {row.Unsigned(0), row.Unsigned(1), row.Unsigned(2), row.Bytes(3)};
            });
      }));
      if (first.checksum != FirstChecksum(name, first)) return Damaged(name, first.data.empty());
      return std::move(first.data);
    }
    std::string data;
    uint64_t checksum = 0;
    GRADUS_RETURN_IF_ERROR(database_.Read([&](Sql& sql) {
      return sql.Query("SELECT checksum, data FROM pieces WHERE token = $1 AND place = $2",
                       {first.token, place - 1}, [&](const Sql::Row& row) {
                         checksum = row.Unsigned(0);
                         data = row.Bytes(1);
                       });
    }));
    if (checksum != PieceChecksum(first.token, place - 1, data)) return Damaged(name, data.empty());
    return data;
  };
}

absl::Status Records::Drop(Sql& sql, const std::string& uid) {
  GRADUS_RETURN_IF_ERROR(
      sql.Run("INSERT INTO loose SELECT token, 0 FROM records WHERE uid = $1 AND token != 0 ON "
              "CONFLICT DO NOTHING",
              {uid}));
  return sql.Run("DELETE FROM records WHERE uid = $1", {uid});
}

absl::Status Records::Sweep() {
  constexpr int64_t kLongestStaging = 3600;  // Seconds. Whoever began longer ago has died.
  while (true) {
    GRADUS_ASSIGN_OR_RETURN(
        const uint64_t token,
        database_.ReadNumber("SELECT token FROM loose WHERE staged < $1 LIMIT 1",
                             {int64_t{std::time(nullptr)} - kLongestStaging}));
    if (token == 0) return absl::OkStatus();
    GRADUS_RETURN_IF_ERROR(database_.Write([token](Sql& sql) {
      // Claim it first, in case its writer is alive after all and has just committed.
      GRADUS_RETURN_IF_ERROR(sql.Run("UPDATE loose SET staged = 0 WHERE token = $1", {token}));
      if (!sql.changed()) return absl::OkStatus();
      GRADUS_RETURN_IF_ERROR(
          sql.Run("DELETE FROM pieces WHERE token = $1 AND place IN (SELECT place FROM pieces "
                  "WHERE token = $1 LIMIT 4)",
                  {token}));
      return sql.changed() ? absl::OkStatus()
                           : sql.Run("DELETE FROM loose WHERE token = $1", {token});
    }));
  }
}

}  // namespace gradus::store
