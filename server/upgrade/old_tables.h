// Reads the tables of format 1, on either database:
//
//   heads    name, uid, revision, snapshot_revision, expires, stamp, summary
//   records  uid, kind, revision, token, pieces, checksum, data
//   pieces   token, place, checksum, data
//
// A record's row has its first piece, of about 1 MiB. The further pieces are under its token.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradus/server/store/store.h"

namespace gradus::upgrade {

// A damaged head has only its name.
struct OldHead {
  store::SessionName name;
  std::string uid;
  uint64_t revision = 0;
  uint64_t snapshot_revision = 0;
  std::optional<int64_t> expires;

  bool damaged() const { return uid.empty(); }
};

// Gives one head for each name.
absl::StatusOr<std::vector<OldHead>> ReadOldHeads(store::Sql& sql);

// The source verifies each piece as it reads it.
core::ByteSource ReadOldRecord(store::Sql& sql, const std::string& uid, store::RecordKind kind,
                               uint64_t revision);

// Gives a lower bound on the size of all snapshots.
absl::StatusOr<uint64_t> OldSnapshotBytes(store::Sql& sql);

}  // namespace gradus::upgrade
