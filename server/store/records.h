#pragma once

#include <span>
#include <string>

#include "gradus/core/reader.h"
#include "gradus/core/record.h"
#include "gradus/server/store/database.h"

namespace gradus::store {

enum class RecordKind : uint8_t { kSnapshot, kEntry };

// Records of any size, in transactions of one piece each, so that a large session never holds up
// the others for long.
//
// The first piece is the record's own row. Further pieces go in beforehand under a random token,
// which the row then points to. A token that no row points to is `loose`: not yet, with the time at
// which it was staged, or no longer, with 0.
class Records {
 public:
  struct Name {
    std::string uid;
    RecordKind kind;
    uint64_t revision;
  };
  struct Item {
    Name name;
    const core::Record& record;
  };

  explicit Records(Database& database) : database_(database) {}

  // Stores the items, in the same transaction as `condition` and only if that succeeds.
  absl::Status Write(std::span<const Item> items, Database::Job condition);

  core::Reader::Source Read(Name name);

  // Within a transaction: drops a session's records, leaving their further pieces to Sweep.
  static absl::Status Drop(Sql& sql, const std::string& uid);

  // Removes the pieces that nothing will point to again.
  absl::Status Sweep();

 private:
  absl::Status Stage(uint64_t token, const core::Record& record);

  Database& database_;
};

}  // namespace gradus::store
