#include <mutex>
#include <semaphore>
#include <vector>

#include "gradus/server/store/open.h"
#include "gradus/server/store/postgres/connection.h"

namespace gradus::store {
namespace {

// PostgreSQL groups concurrent commits by itself, so each job has a connection to itself.
class Pool final : public Database {
 public:
  explicit Pool(std::string url) : url_(std::move(url)) {}

  absl::Status Write(Job job) override {
    return Read([&](Sql& sql) {
      GRADUS_RETURN_IF_ERROR(sql.Run("BEGIN"));
      absl::Status status = job(sql);
      status.Update(sql.Run(status.ok() ? "COMMIT" : "ROLLBACK"));
      return status;
    });
  }

  absl::Status Read(Job job) override {
    free_.acquire();
    absl::StatusOr<std::unique_ptr<Postgres>> connection = Take();
    absl::Status status = connection.ok() ? job(**connection) : connection.status();
    {
      const std::lock_guard lock(mutex_);
      if (connection.ok() && (*connection)->reusable()) {
        idle_.push_back(*std::move(connection));
      } else {
        idle_.clear();  // What broke one has most likely broken them all.
      }
    }
    free_.release();
    return status;
  }

  absl::Status Shrink() override { return absl::OkStatus(); }
  bool shared() const override { return true; }

 private:
  static constexpr int kConnections = 16;

  absl::StatusOr<std::unique_ptr<Postgres>> Take() {
    if (const std::lock_guard lock(mutex_); !idle_.empty()) {
      std::unique_ptr<Postgres> connection = std::move(idle_.back());
      idle_.pop_back();
      return connection;
    }
    return Postgres::Connect(url_);
  }

  const std::string url_;
  std::counting_semaphore<kConnections> free_{kConnections};
  std::mutex mutex_;
  std::vector<std::unique_ptr<Postgres>> idle_;
};

absl::Status Prepare(Postgres& sql) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t syncs,
                          sql.Number("SELECT count(*) WHERE current_setting('fsync') = 'on'"));
  if (syncs == 0)
    return absl::FailedPreconditionError(
        "PostgreSQL has fsync off, so it could lose acknowledged steps");

  // Replicas that start together take turns. The number is "GRDS".
  GRADUS_RETURN_IF_ERROR(sql.RunScript("BEGIN; SELECT pg_advisory_xact_lock(1196573779)"));
  GRADUS_ASSIGN_OR_RETURN(
      const uint64_t made,
      sql.Number(
          "SELECT count(*) FROM pg_tables WHERE schemaname = 'gradus' AND tablename = 'format'"));
  if (made == 0) {
    // The schema may have been made for a user who is not allowed to. Vectors do not compress.
    GRADUS_ASSIGN_OR_RETURN(
        const uint64_t has_schema,
        sql.Number("SELECT count(*) FROM pg_namespace WHERE nspname = 'gradus'"));
    GRADUS_RETURN_IF_ERROR(sql.RunScript(fmt::format(R"({} {}
        ALTER TABLE records ALTER data SET STORAGE EXTERNAL;
        ALTER TABLE pieces ALTER data SET STORAGE EXTERNAL;
        CREATE TABLE format (version BIGINT NOT NULL);
        INSERT INTO format VALUES ({}))",
                                                     has_schema == 0 ? "CREATE SCHEMA gradus;" : "",
                                                     Tables("BYTEA"), kStoreVersion)));
  }
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, sql.Number("SELECT version FROM format"));
  GRADUS_RETURN_IF_ERROR(CheckStoreVersion(version, "PostgreSQL"));
  return sql.Run("COMMIT");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> OpenPostgres(const std::string& url) {
  GRADUS_ASSIGN_OR_RETURN(const auto connection, Postgres::Connect(url));
  GRADUS_RETURN_IF_ERROR(Prepare(*connection));
  return std::make_unique<Pool>(url);
}

}  // namespace gradus::store
