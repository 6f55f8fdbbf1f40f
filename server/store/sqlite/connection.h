#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "gradus/server/store/database.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gradus::store {

// A connection to SQLite, with its prepared statements.
class Sqlite final : public Sql {
 public:
  // If `vfs` is null, it uses the system's.
  static absl::StatusOr<std::unique_ptr<Sqlite>> Open(const std::filesystem::path& file,
                                                      bool create, const char* vfs = nullptr);
  ~Sqlite() override;

  absl::Status Query(const char* sql, Parameters parameters, Visitor visit) override;
  bool changed() const override;
  absl::Status RunScript(const std::string& sql) override;

  // Ends the transaction, unless SQLite has already abandoned it.
  void RollBack() noexcept;

  // Writes a consistent copy of the database into `target`, which is empty.
  absl::Status CopyTo(Sqlite& target);

 private:
  Sqlite() = default;
  absl::Status Failure(int code) const;

  sqlite3* connection_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;  // They are keyed by the address of their text.
};

}  // namespace gradus::store
