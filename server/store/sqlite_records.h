#pragma once

#include <string>

#include "gradus/server/store/group_commit.h"
#include "gradus/server/store/store.h"

namespace gradus::store {

// Records of any size, in transactions of one piece each, so that a large session never holds up
// the others for long.
//
// The first piece is the record's own row. Further pieces go in beforehand under a random token,
// which the row then points to. A token that no row points to, not yet or no longer, is `loose`.
class SqliteRecords {
 public:
  struct Name {
    std::string uid;
    RecordKind kind;
    uint64_t revision;
  };

  explicit SqliteRecords(GroupCommit& commits) : commits_(commits) {}

  // Stores `record`, in the same transaction as `condition` and only if that succeeds.
  absl::Status Write(const Name& name, const core::Record& record, GroupCommit::Job condition);

  core::Reader::Source Read(Name name);

  // Within a transaction: drops a session's records, leaving their further pieces to Sweep.
  static absl::Status Drop(Sqlite& database, const std::string& uid);

  // Removes the pieces that nothing will point to again.
  absl::Status Sweep();

 private:
  absl::Status Stage(uint64_t token, const core::Record& record);

  GroupCommit& commits_;
};

}  // namespace gradus::store
