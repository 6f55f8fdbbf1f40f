// The seam between the store and SQLite or PostgreSQL. The store's SQL is what both understand.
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

// A database with the store's tables in it. Any thread may call.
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
  // Hands free space back to the file system, if the database does not see to that itself. Unless
  // `however_little`, it may skip an amount that is not worth a sync.
  virtual absl::Status Shrink(bool however_little) = 0;
  // Whether other servers may be writing here too.
  virtual bool shared() const = 0;

  absl::StatusOr<uint64_t> ReadNumber(const char* sql, Sql::Parameters parameters = {}) {
    absl::StatusOr<uint64_t> number;
    GRADUS_RETURN_IF_ERROR(Read(
        [&](Sql& connection) { return (number = connection.Number(sql, parameters)).status(); }));
    return number;
  }
};

// The statements that make the tables, given the database's name for a column of bytes.
std::string Tables(std::string_view bytes_type);

// Refuses a store that is not in today's format.
absl::Status CheckStoreVersion(uint64_t version, std::string_view place);

}  // namespace gradus::store
