// The seam between the store and SQLite or PostgreSQL. The store's SQL is what both understand. It
// names each table with PostgreSQL's schema, since a pool such as PgBouncer keeps no search path.
#pragma once

#include <absl/functional/function_ref.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "gradus/server/store/file_system.h"

namespace gradus::store {

// The version of the tables, in either database.
inline constexpr uint64_t kStoreVersion = 2;

// Each server makes at most this many connections to a shared database.
inline constexpr int kMostConnections = 16;

// A connection, which only one thread may use at a time.
class Sql {
 public:
  // Text is bound as bytes: ids compare byte by byte, and nothing is converted.
  using Parameter = std::variant<int64_t, uint64_t, std::optional<int64_t>, std::string_view>;
  using Parameters = std::initializer_list<Parameter>;

  class Row {
   public:
    virtual std::optional<int64_t> Optional(int column) const = 0;
    virtual std::string Bytes(int column) const = 0;
    uint64_t Unsigned(int column) const { return Optional(column).value_or(0); }

   protected:
    ~Row() = default;
  };
  using Visitor = absl::FunctionRef<void(const Row&)>;

  virtual ~Sql() = default;

  // Runs one statement, a literal with parameters $1, $2, ..., and shows each row to `visit`.
  virtual absl::Status Query(const char* sql, Parameters parameters, Visitor visit) = 0;
  // Runs a statement within a transaction, and need not wait for it. If it fails, a later call on
  // this connection may be the one that says so.
  virtual absl::Status Send(const char* sql, Parameters parameters) { return Run(sql, parameters); }
  // Runs statements that have no parameters.
  virtual absl::Status RunScript(const std::string& sql) = 0;

  // Runs `read` within a transaction, which can go on afterwards even if `read` met damage.
  virtual absl::Status TryReading(absl::FunctionRef<absl::Status()> read) { return read(); }
  // Whether the latest statement wrote a row.
  virtual bool changed() const = 0;

  absl::Status Run(const char* sql, Parameters parameters = {}) {
    return Query(sql, parameters, [](const Row& /*row*/) {});
  }
  // Gives the first column of the last row, or 0.
  absl::StatusOr<uint64_t> Number(const char* sql, Parameters parameters = {}) {
    uint64_t number = 0;
    GRADUS_RETURN_IF_ERROR(
        Query(sql, parameters, [&](const Row& row) { number = row.Unsigned(0); }));
    return number;
  }
};

// A session has reached a revision, or with an empty uid, may be about to be deleted.
struct CommitNote {
  std::string key;
  std::string uid;
  uint64_t revision = 0;
  // A contribution to a round moves no head, so it is known by the store's count of such writes.
  uint64_t headless_writes = 0;

  bool is_delete() const { return uid.empty(); }
  // Whether a store with this head and this count has the commit.
  bool IsIn(std::string_view head_uid, uint64_t head_revision, uint64_t count) const {
    return head_uid == uid && head_revision >= revision && count >= headless_writes;
  }
};

// A database with the store's tables in it. Any thread may call. A job may be run a second time,
// after the first has been undone.
class Database {
 public:
  using Job = absl::FunctionRef<absl::Status(Sql&)>;
  using IndexedJob = absl::FunctionRef<absl::Status(size_t, Sql&)>;

  virtual ~Database() = default;

  // Runs `job` once for each index of `results`, each time as a transaction of its own. A result is
  // OK once that job's writes are on disk; if the job fails, they are undone. The jobs may share a
  // sync.
  virtual void WriteEach(IndexedJob job, std::span<absl::Status> results) = 0;

  absl::Status Write(Job job) {
    absl::Status result;
    WriteEach([job](size_t /*index*/, Sql& sql) { return job(sql); }, {&result, 1});
    return result;
  }
  // Runs `job` outside any transaction, so it sees only what is committed.
  virtual absl::Status Read(Job job) = 0;
  // Keeps a note outside the database of commits that have been made, or of a delete that is about
  // to be, if the database could otherwise lose them in silence.
  virtual absl::Status Note(std::span<const CommitNote> /*notes*/) { return absl::OkStatus(); }
  // Removes what is left of deleted rows from the disk, if the database allows that.
  virtual absl::Status Erase() { return absl::OkStatus(); }
  // Refuses if writes are bound to fail. It may look harder if one has failed lately.
  virtual absl::Status CheckWritable(bool /*after_failure*/) { return absl::OkStatus(); }
  // Whether other servers may be writing here too.
  virtual bool shared() const = 0;

  absl::StatusOr<uint64_t> ReadNumber(const char* sql, Sql::Parameters parameters = {}) {
    absl::StatusOr<uint64_t> number;
    GRADUS_RETURN_IF_ERROR(Read(
        [&](Sql& connection) { return (number = connection.Number(sql, parameters)).status(); }));
    return number;
  }
};

// Lets a Store write within a transaction that its owner has begun, and will end.
class OpenTransaction final : public Database {
 public:
  explicit OpenTransaction(Sql& sql) : sql_(sql) {}

  void WriteEach(IndexedJob job, std::span<absl::Status> results) override {
    for (size_t i = 0; i < results.size(); ++i) results[i] = job(i, sql_);
  }
  absl::Status Read(Job job) override { return job(sql_); }
  bool shared() const override { return false; }

 private:
  Sql& sql_;
};

// Makes a transaction that moves no head a real write, and counts it. Once it has been committed,
// all earlier commits are durable too.
inline absl::Status WriteSomething(Sql& sql) {
  return sql.Run("UPDATE gradus.counters SET headless_writes = headless_writes + 1");
}

// The statements that make the tables, given the database's name for a column of bytes.
std::string Tables(std::string_view bytes_type);

// Refuses a store that is not in today's format.
absl::Status CheckStoreVersion(uint64_t version, std::string_view place);

}  // namespace gradus::store
