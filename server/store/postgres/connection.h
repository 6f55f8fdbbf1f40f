#pragma once

#include <memory>
#include <string>

#include "gradus/server/store/database.h"

struct pg_conn;
struct pg_result;

namespace gradus::store {

// A connection to PostgreSQL.
class Postgres final : public Sql {
 public:
  static absl::StatusOr<std::unique_ptr<Postgres>> Connect(const std::string& url);
  ~Postgres() override;

  absl::Status Query(const char* sql, Parameters parameters, Visitor visit) override;
  absl::Status Send(const char* sql, Parameters parameters) override;
  bool changed() const override { return changed_; }
  absl::Status RunScript(const std::string& sql) override;
  absl::Status TryReading(absl::FunctionRef<absl::Status()> read) override;

  // A transaction between these two is on the disk, and on any synchronous standby, if both
  // succeed.
  absl::Status Begin();
  absl::Status Commit();
  absl::Status RollBack();

  // Waits for answers without limit, for statements that may rightly take long.
  void DisableTimeout() { timeout_ms_ = -1; }

  // Whether it is connected to a primary, and outside any transaction. libpq looks for a primary
  // only when it connects.
  bool reusable() const;

 private:
  explicit Postgres(pg_conn* connection) : connection_(connection) {}
  absl::Status Finish(Visitor visit);
  absl::Status Await(Visitor visit);
  absl::Status Failure(const pg_result* result = nullptr);

  pg_conn* const connection_;
  std::string settings_;
  int unanswered_ = 0;  // The statements in the pipeline.
  bool changed_ = false;
  bool warned_ = false;
  bool read_only_ = false;
  int timeout_ms_ = 15'000;  // After this much silence, the database is taken to have frozen.
};

}  // namespace gradus::store
