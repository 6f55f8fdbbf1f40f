#include "gradus/server/store/sqlite/connection.h"

#include <sqlite3.h>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>

namespace gradus::store {
namespace {

struct Binder {
  sqlite3_stmt* statement;
  int index;

  int operator()(int64_t value) const { return sqlite3_bind_int64(statement, index, value); }
  int operator()(uint64_t value) const { return (*this)(static_cast<int64_t>(value)); }
  int operator()(std::optional<int64_t> value) const {
    return value ? (*this)(*value) : sqlite3_bind_null(statement, index);
  }
  int operator()(std::string_view bytes) const {
    return sqlite3_bind_blob64(statement, index, bytes.empty() ? "" : bytes.data(), bytes.size(),
                               SQLITE_STATIC);
  }
};

class SqliteRow final : public Sql::Row {
 public:
  explicit SqliteRow(sqlite3_stmt* statement) : statement_(statement) {}

  std::optional<int64_t> Optional(int column) const override {
    if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
    return sqlite3_column_int64(statement_, column);
  }
  std::string Bytes(int column) const override {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
    return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
  }

 private:
  sqlite3_stmt* statement_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::Open(const std::filesystem::path& file, bool create,
                                                     const char* vfs) {
  std::unique_ptr<Sqlite> database(new Sqlite);
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (create ? SQLITE_OPEN_CREATE : 0);
  // An absolute path cannot be taken for a "file:" URI.
  const int code =
      sqlite3_open_v2(std::filesystem::absolute(file).c_str(), &database->connection_, flags, vfs);
  if (code != SQLITE_OK) return database->Failure(code);
  return database;
}

Sqlite::~Sqlite() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status Sqlite::Query(const char* sql, Parameters parameters, Visitor visit) {
  sqlite3_stmt*& statement = statements_[sql];
  int code = SQLITE_OK;
  if (statement == nullptr) {
    // SQLite would take $2 for a name, not a number.
    code = sqlite3_prepare_v2(connection_, absl::StrReplaceAll(sql, {{"$", "?"}}).c_str(), -1,
                              &statement, nullptr);
  }
  const absl::Cleanup reset = [statement] { sqlite3_reset(statement); };
  int index = 0;
  for (const Parameter& parameter : parameters) {
    if (code == SQLITE_OK) code = std::visit(Binder{statement, ++index}, parameter);
  }
  while (code == SQLITE_OK || code == SQLITE_ROW) {
    code = sqlite3_step(statement);
    if (code == SQLITE_ROW) visit(SqliteRow(statement));
  }
  return code == SQLITE_DONE ? absl::OkStatus() : Failure(code);
}

absl::Status Sqlite::RunScript(const std::string& sql) {
  const int code = sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : Failure(code);
}

bool Sqlite::changed() const { return sqlite3_changes(connection_) > 0; }

void Sqlite::RollBack() noexcept {
  sqlite3_exec(connection_, "ROLLBACK", nullptr, nullptr, nullptr);
}

absl::Status Sqlite::CopyTo(Sqlite& target) {
  sqlite3_backup* backup = sqlite3_backup_init(target.connection_, "main", connection_, "main");
  if (backup == nullptr) return target.Failure(sqlite3_errcode(target.connection_));
  const int code = sqlite3_backup_step(backup, -1);
  sqlite3_backup_finish(backup);
  return code == SQLITE_DONE ? absl::OkStatus() : target.Failure(code);
}

absl::Status Sqlite::Failure(int code) const {
  const bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  return core::Error(damaged ? core::kDamaged : kStoreFailed, "the store failed: {}",
                     sqlite3_errmsg(connection_));
}

}  // namespace gradus::store
