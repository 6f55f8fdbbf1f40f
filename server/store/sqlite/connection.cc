#include "gradus/server/store/sqlite/connection.h"

#include <sqlite3.h>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>

#include "gradus/server/store/sqlite/checked_vfs.h"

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

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::OpenPlain(const Path& file, FileSystem& files) {
  std::unique_ptr<Sqlite> self(new Sqlite);
  GRADUS_RETURN_IF_ERROR(self->Connect(file, files.sqlite_vfs()));
  return self;
}

absl::StatusOr<std::unique_ptr<Sqlite>> Sqlite::OpenChecked(const Path& file, FileSystem& files) {
  std::unique_ptr<Sqlite> self(new Sqlite);
  self->vfs_ = std::make_unique<CheckedVfs>(files.sqlite_vfs());
  GRADUS_RETURN_IF_ERROR(self->Connect(file, self->vfs_->name()));
  // The log must stay when the connection closes, since it holds the reserve or the evidence of
  // damage.
  sqlite3_db_config(self->connection_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  int reserved = kChecksumBytes;
  sqlite3_file_control(self->connection_, "main", SQLITE_FCNTL_RESERVE_BYTES, &reserved);
  GRADUS_RETURN_IF_ERROR(self->RunScript(R"(
      PRAGMA locking_mode = EXCLUSIVE;
      PRAGMA synchronous = FULL;
      PRAGMA temp_store = MEMORY;
      PRAGMA secure_delete = ON)"));
  return self;
}

absl::Status Sqlite::Connect(const Path& file, const char* vfs) {
  // An absolute path cannot be taken for a "file:" URI.
  const int code =
      sqlite3_open_v2(std::filesystem::absolute(file).c_str(), &connection_,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, vfs);
  return code == SQLITE_OK ? absl::OkStatus() : Failure(code);
}

Sqlite::~Sqlite() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

absl::Status Sqlite::Query(const char* sql, Parameters parameters, Visitor visit) {
  sqlite3_stmt*& statement = statements_[sql];
  int code = SQLITE_OK;
  if (statement == nullptr) {
    // SQLite would take $2 for a name, not a number, and it has no schema called gradus.
    code = sqlite3_prepare_v2(connection_,
                              absl::StrReplaceAll(sql, {{"$", "?"}, {"gradus.", ""}}).c_str(), -1,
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

absl::Status Sqlite::UseLog() {
  GRADUS_RETURN_IF_ERROR(RunScript(R"(
      PRAGMA journal_mode = WAL;
      PRAGMA journal_size_limit = 16777216;
      SELECT count(*) FROM counters)"));
  const auto count_pages = [](void* self, sqlite3* /*connection*/, const char* /*name*/,
                              int pages) {
    static_cast<Sqlite*>(self)->pages_in_log_ = pages;
    return SQLITE_OK;
  };
  sqlite3_wal_hook(connection_, count_pages, this);
  // SQLite heeds a hint of the file's size only if it has a chunk size.
  int chunk = kPageBytes;
  sqlite3_file_control(connection_, "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk);
  return absl::OkStatus();
}

absl::Status Sqlite::Checkpoint(bool erase_log) {
  reserved_pages_ = 0;  // A checkpoint cuts the file to the size of the database.
  const int code = sqlite3_wal_checkpoint_v2(
      connection_, "main", erase_log ? SQLITE_CHECKPOINT_TRUNCATE : SQLITE_CHECKPOINT_PASSIVE,
      nullptr, nullptr);
  if (code != SQLITE_OK) return Failure(code);
  pages_in_log_ = 0;
  return absl::OkStatus();
}

absl::Status Sqlite::ReserveDisk() {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t pages, Number("PRAGMA page_count"));
  if (pages <= reserved_pages_) return absl::OkStatus();
  // Growing by a few pages more than are needed saves a call at most commits.
  for (const uint64_t wanted : {pages + 16, pages}) {
    auto bytes = static_cast<sqlite3_int64>(wanted) * sqlite3_int64{kPageBytes};
    const int code = sqlite3_file_control(connection_, "main", SQLITE_FCNTL_SIZE_HINT, &bytes);
    if (code != SQLITE_OK && code != SQLITE_NOTFOUND) continue;
    reserved_pages_ = wanted;
    return absl::OkStatus();
  }
  return DiskFull("the database cannot grow");
}

absl::Status Sqlite::Failure(int code) const {
  const std::string message = sqlite3_errmsg(connection_);
  const int cause = sqlite3_extended_errcode(connection_);
  if (cause == SQLITE_IOERR_DATA) return core::Error(core::kDamaged, "a page fails its checksum");
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
    return core::MakeError(core::kDamaged, message);
  if (code == SQLITE_FULL ||
      (cause == SQLITE_IOERR_WRITE && MeansDiskFull(sqlite3_system_errno(connection_)))) {
    return DiskFull(message);
  }
  return core::Error(kStoreFailed, "the store failed: {}", message);
}

}  // namespace gradus::store
