#include "gradus/server/upgrade/old_tables.h"

#include <map>

#include "gradus/core/format/v1/reader.h"

namespace gradus::upgrade {
namespace {

using store::Sql;

OldHead OldHeadFrom(const Sql::Row& row) {
  const std::string key = row.Bytes(0);
  OldHead head{.name = store::SessionName::FromKey(key),
               .uid = row.Bytes(1),
               .revision = row.Unsigned(2),
               .snapshot_revision = row.Unsigned(3),
               .expires = row.Optional(4)};
  const uint64_t checksum =
      format1::Fingerprint()(key, head.uid, head.revision, row.Bytes(6)).value();
  return checksum == row.Unsigned(5) ? head : OldHead{.name = head.name};
}

class PieceReader {
 public:
  PieceReader(Sql& sql, std::string uid, store::RecordKind kind, uint64_t revision)
      : sql_(sql), uid_(std::move(uid)), kind_(kind), revision_(revision) {}

  // Gives the next piece, or an empty one after the last.
  absl::StatusOr<std::string> operator()() {
    if (place_ == pieces_) return "";
    std::string data;
    std::optional<uint64_t> checksum;
    const auto take = [&](const Sql::Row& row) {
      checksum = row.Unsigned(0);
      data = row.Bytes(1);
      if (place_ > 0) return;
      token_ = row.Unsigned(2);
      pieces_ = row.Unsigned(3);
    };
    GRADUS_RETURN_IF_ERROR(
        place_ == 0
            ? sql_.Query("SELECT checksum, data, token, pieces FROM records"
                         " WHERE uid = $1 AND kind = $2 AND revision = $3",
                         {uid_, static_cast<uint64_t>(kind_), revision_}, take)
            : sql_.Query("SELECT checksum, data FROM pieces WHERE token = $1 AND place = $2",
                         {token_, place_}, take));
    const uint64_t seed =
        place_ == 0 ? format1::Fingerprint()(uid_, kind_, revision_, token_, pieces_).value()
                    : token_ + place_;
    ++place_;
    if (checksum == core::Digest(data, seed)) return data;
    return core::Error(core::kDamaged, "the stored {} at revision {} is {}", store::NameOf(kind_),
                       revision_, checksum ? "damaged" : "missing");
  }

 private:
  Sql& sql_;
  std::string uid_;
  store::RecordKind kind_;
  uint64_t revision_;
  uint64_t token_ = 0;
  uint64_t pieces_ = 1;
  uint64_t place_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<OldHead>> ReadOldHeads(Sql& sql) {
  std::map<store::SessionName, OldHead> by_name;
  const auto take = [&](const Sql::Row& row) {
    OldHead head = OldHeadFrom(row);
    // Damage can give a head the name of another, which must not suffer for it.
    OldHead& kept = by_name[head.name];
    if (kept.damaged()) kept = std::move(head);
  };
  const absl::Status scanned =
      sql.TryReading([&] { return sql.Query("SELECT * FROM heads", {}, take); });
  if (absl::IsDataLoss(scanned)) {
    // A page of the table is damaged. Its index still has every name, and leads past that
    // page.
    std::vector<std::string> keys;
    GRADUS_RETURN_IF_ERROR(sql.Query("SELECT name FROM heads ORDER BY name", {},
                                     [&](const Sql::Row& row) { keys.push_back(row.Bytes(0)); }));
    for (const std::string& key : keys) {
      const store::SessionName name = store::SessionName::FromKey(key);
      by_name.try_emplace(name, OldHead{.name = name});
      const absl::Status read = sql.TryReading(
          [&] { return sql.Query("SELECT * FROM heads WHERE name = $1", {key}, take); });
      if (!absl::IsDataLoss(read)) GRADUS_RETURN_IF_ERROR(read);
    }
  } else {
    GRADUS_RETURN_IF_ERROR(scanned);
  }
  std::vector<OldHead> heads;
  heads.reserve(by_name.size());
  for (auto& [name, head] : by_name) heads.push_back(std::move(head));
  return heads;
}

core::ByteSource ReadOldRecord(Sql& sql, const std::string& uid, store::RecordKind kind,
                               uint64_t revision) {
  return core::FromPieces(PieceReader(sql, uid, kind, revision));
}

// Every piece but a record's last is as long as its first.
absl::StatusOr<uint64_t> OldSnapshotBytes(Sql& sql) {
  return sql.Number(
      "SELECT sum(length(data) * (1 + (SELECT max(count(*) - 1, 0) FROM pieces"
      " WHERE pieces.token = records.token))) FROM records WHERE kind = 0");
}

}  // namespace gradus::upgrade
