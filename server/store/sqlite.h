#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "gradus/core/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gradus::store {

// A connection, with its prepared statements. One thread at a time.
class Sqlite {
 public:
  // Text is bound as a blob: ids compare byte by byte, and nothing is converted.
  using Parameter = std::variant<int64_t, uint64_t, std::optional<int64_t>, std::string_view>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    uint64_t Unsigned(int column) const;
    std::optional<int64_t> Optional(int column) const;
    std::string Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // `vfs` null: the system's.
  static absl::StatusOr<std::unique_ptr<Sqlite>> Open(const std::filesystem::path& file,
                                                      bool create, const char* vfs = nullptr);
  ~Sqlite();

  // Runs one statement, which must be a literal, and shows each row of the result to `visit`.
  absl::Status Run(
      const char* sql, std::initializer_list<Parameter> parameters = {},
      absl::FunctionRef<void(const Row&)> visit = [](const Row&) {});
  // The first column of the last row, or 0.
  absl::StatusOr<uint64_t> Number(const char* sql,
                                  std::initializer_list<Parameter> parameters = {});
  absl::Status RunScript(const std::string& sql);

  // Whether the latest statement wrote a row.
  bool changed() const;

  // Writes a consistent copy of the database into `target`, which is empty.
  absl::Status CopyTo(Sqlite& target);

 private:
  Sqlite() = default;
  absl::Status Failure(int code) const;

  sqlite3* connection_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;  // By the address of their text.
};

}  // namespace gradus::store
