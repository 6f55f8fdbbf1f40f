#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "gradus/server/store/database.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gradus::store {

class CheckedVfs;

// A connection to SQLite, with its prepared statements.
class Sqlite final : public Sql {
 public:
  // Opens a database of format 1, whose pages have no checksums.
  static absl::StatusOr<std::unique_ptr<Sqlite>> OpenPlain(const Path& file, FileSystem& files);
  // Opens a database of today's format, or an empty one, for this connection alone.
  static absl::StatusOr<std::unique_ptr<Sqlite>> OpenChecked(const Path& file, FileSystem& files);
  ~Sqlite() override;

  absl::Status Query(const char* sql, Parameters parameters, Visitor visit) override;
  bool changed() const override;
  absl::Status RunScript(const std::string& sql) override;

  // Ends the transaction, unless SQLite has already abandoned it.
  void RollBack() noexcept;

  // Writes a consistent copy of the database into `target`, which is empty.
  absl::Status CopyTo(Sqlite& target);

  // From now on, commits go to the write-ahead log, and are synced. Only Checkpoint moves them on.
  absl::Status UseLog();
  int pages_in_log() const { return pages_in_log_; }
  // Copies the log into the database.
  absl::Status Checkpoint(bool erase_log);
  // Grows the database file by the pages that this transaction adds. A checkpoint then needs no
  // more of the disk, so the log can always be emptied.
  absl::Status ReserveDisk();

 private:
  Sqlite() = default;
  absl::Status Connect(const Path& file, const char* vfs);
  absl::Status Failure(int code) const;

  std::unique_ptr<CheckedVfs> vfs_;
  sqlite3* connection_ = nullptr;
  int pages_in_log_ = 0;
  uint64_t reserved_pages_ = 0;
  std::map<const char*, sqlite3_stmt*> statements_;  // They are keyed by the address of their text.
};

}  // namespace gradus::store
