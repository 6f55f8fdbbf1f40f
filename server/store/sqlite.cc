#include "gradus/server/store/sqlite.h"

#include <sqlite3.h>

#include "gradus/server/store/store.h"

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

}  // namespace

uint64_t Sqlite::Row::Unsigned(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::optional<int64_t> Sqlite::Row::Optional(int column) const {
  if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_int64(statement_, column);
}

std::string Sqlite::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return bytes == nullptr ? "" : std::string(bytes, sqlite3_column_bytes(statement_, column));
}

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

absl::Status Sqlite::Run(const char* sql, std::initializer_list<Parameter> parameters,
                         absl::FunctionRef<void(const Row&)> visit) {
  sqlite3_stmt*& statement = statements_[sql];
  int code = SQLITE_OK;
  if (statement == nullptr) code = sqlite3_prepare_v2(connection_, sql, -1, &statement, nullptr);
  int index = 0;
  for (const Parameter& parameter : parameters) {
    if (code == SQLITE_OK) code = std::visit(Binder{statement, ++index}, parameter);
  }
  while (code == SQLITE_OK || code == SQLITE_ROW) {
    code = sqlite3_step(statement);
    if (code == SQLITE_ROW) visit(Row(statement));
  }
  absl::Status status = code == SQLITE_DONE ? absl::OkStatus() : Failure(code);
  sqlite3_reset(statement);
  return status;
}

absl::StatusOr<uint64_t> Sqlite::Number(const char* sql,
                                        std::initializer_list<Parameter> parameters) {
  uint64_t number = 0;
  GRADUS_RETURN_IF_ERROR(Run(sql, parameters, [&](const Row& row) { number = row.Unsigned(0); }));
  return number;
}

absl::Status Sqlite::RunScript(const std::string& sql) {
  const int code = sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : Failure(code);
}

bool Sqlite::changed() const { return sqlite3_changes(connection_) > 0; }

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
