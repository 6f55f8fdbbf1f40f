#include "gradus/server/store/postgres/database.h"

#include <absl/cleanup/cleanup.h>

#include <spdlog/spdlog.h>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <regex>
#include <thread>

namespace gradus::store {
namespace {

// PostgreSQL groups concurrent commits by itself, so each job has a connection to itself.
class Pool final : public Database {
 public:
  explicit Pool(std::string url) : url_(std::move(url)) { idle_.reserve(kMostConnections); }

  void WriteEach(IndexedJob job, std::span<absl::Status> results) override {
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = WithConnection([&](Postgres& sql) {
        absl::Status status = sql.Begin();
        if (status.ok()) status = job(i, sql);
        if (status.ok()) status = sql.Commit();
        if (!status.ok()) sql.RollBack().IgnoreError();
        return status;
      });
    }
  }

  absl::Status Read(Job job) override {
    return WithConnection([job](Postgres& sql) { return job(sql); });
  }

  // A write that changes no row costs no commit, but is refused by a database that is read-only.
  absl::Status CheckWritable(bool /*after_failure*/) override {
    return Read([](Sql& sql) { return sql.Run("UPDATE gradus.counters SET id = 0 WHERE false"); });
  }

  bool shared() const override { return true; }

 private:
  absl::Status WithConnection(absl::FunctionRef<absl::Status(Postgres&)> job) {
    std::unique_ptr<Postgres> connection = TakeSlot();
    const absl::Cleanup release = [&] { ReleaseSlot(std::move(connection)); };
    if (!connection) {
      GRADUS_ASSIGN_OR_RETURN(connection, Postgres::Connect(url_));
    }
    return job(*connection);
  }

  // Gives an idle connection, or null if the caller must make one.
  std::unique_ptr<Postgres> TakeSlot() {
    std::unique_lock lock(mutex_);
    released_.wait(lock, [this] { return busy_ < kMostConnections; });
    ++busy_;
    if (idle_.empty()) return nullptr;
    std::unique_ptr<Postgres> connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  void ReleaseSlot(std::unique_ptr<Postgres> connection) {
    const std::lock_guard lock(mutex_);
    if (connection && connection->reusable()) {
      idle_.push_back(std::move(connection));
    } else {
      idle_.clear();  // Whatever broke this connection has most likely broken them all.
    }
    --busy_;
    released_.notify_one();
  }

  const std::string url_;
  std::mutex mutex_;
  std::condition_variable released_;
  int busy_ = 0;
  std::vector<std::unique_ptr<Postgres>> idle_;
};

class PieceTable final : public Blobs {
 public:
  explicit PieceTable(Database& database) : database_(database) {}

  absl::StatusOr<uint64_t> Prepare(Parts /*parts*/, size_t /*size*/) override {
    return NewBlobId();
  }

  absl::Status Insert(Sql& sql, uint64_t id, Parts parts) override {
    constexpr size_t kPieceBytes = size_t{1} << 20;
    core::Pieces pieces(parts, kPieceBytes);
    std::string piece;
    for (uint64_t place = 0; pieces.Next(piece); ++place) {
      GRADUS_RETURN_IF_ERROR(
          sql.Run("INSERT INTO gradus.blob_pieces VALUES ($1, $2, $3)", {id, place, piece}));
    }
    return absl::OkStatus();
  }

  absl::Status Delete(Sql& sql, uint64_t id) override {
    return sql.Run("DELETE FROM gradus.blob_pieces WHERE blob_id = $1", {id});
  }

  absl::StatusOr<core::ByteSource> Read(const Blob& blob) override {
    return core::FromPieces([this, id = blob.id, left = blob.size,
                             place = uint64_t{0}]() mutable -> absl::StatusOr<std::string> {
      std::string piece;
      if (left == 0) return piece;
      GRADUS_RETURN_IF_ERROR(database_.Read([&](Sql& sql) {
        return sql.Query("SELECT data FROM gradus.blob_pieces WHERE blob_id = $1 AND place = $2",
                         {id, place++}, [&](const Sql::Row& row) { piece = row.Bytes(0); });
      }));
      left -= std::min<uint64_t>(left, piece.size());
      return piece;
    });
  }

 private:
  Database& database_;
};

}  // namespace

std::unique_ptr<Database> MakePool(const std::string& url) { return std::make_unique<Pool>(url); }

std::unique_ptr<Blobs> MakePieceTable(Database& database) {
  return std::make_unique<PieceTable>(database);
}

absl::StatusOr<uint64_t> BeginStartUp(Postgres& sql) {
  GRADUS_ASSIGN_OR_RETURN(const uint64_t syncs,
                          sql.Number("SELECT count(*) WHERE current_setting('fsync') = 'on'"));
  if (syncs == 0) {
    return absl::FailedPreconditionError(
        "PostgreSQL has fsync off, so it could lose acknowledged steps");
  }
  GRADUS_RETURN_IF_ERROR(sql.Begin());
  GRADUS_RETURN_IF_ERROR(sql.RunScript("SET LOCAL search_path = gradus"));
  while (true) {
    // The lock's number is "GRDS". Asking without waiting keeps clear of the time-out on locks.
    GRADUS_ASSIGN_OR_RETURN(
        const uint64_t locked,
        sql.Number("SELECT count(*) WHERE pg_try_advisory_xact_lock(1196573779)"));
    if (locked != 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  GRADUS_ASSIGN_OR_RETURN(
      const uint64_t has_tables,
      sql.Number(
          "SELECT count(*) FROM pg_tables WHERE schemaname = 'gradus' AND tablename = 'format'"));
  return has_tables == 0 ? 0 : sql.Number("SELECT version FROM format");
}

absl::Status CreateTables(Postgres& sql) {
  // The schema may have been made for a user who is not allowed to make one.
  GRADUS_ASSIGN_OR_RETURN(const uint64_t has_schema,
                          sql.Number("SELECT count(*) FROM pg_namespace WHERE nspname = 'gradus'"));
  if (has_schema == 0) GRADUS_RETURN_IF_ERROR(sql.Run("CREATE SCHEMA gradus"));
  // Vectors do not compress, so PostgreSQL is told not to try.
  return sql.RunScript(fmt::format(R"({}
      CREATE TABLE blob_pieces (
        blob_id BIGINT NOT NULL, place BIGINT NOT NULL, data BYTEA NOT NULL,
        PRIMARY KEY (blob_id, place));
      ALTER TABLE session_records ALTER payload SET STORAGE EXTERNAL;
      ALTER TABLE blob_pieces ALTER data SET STORAGE EXTERNAL;
      DROP TABLE IF EXISTS format;
      CREATE TABLE format (version BIGINT PRIMARY KEY);
      INSERT INTO format VALUES ({}))",
                                   Tables("BYTEA"), kStoreVersion));
}

absl::Status WaitForPostgres(const std::string& url) {
  // libpq gives no code for a failure to connect.
  const std::regex turned_away("authentication failed|no password|does not exist|no pg_hba.conf");
  std::string logged;
  while (true) {
    absl::Status status = Postgres::Connect(url).status();
    const std::string message = core::Message(status);
    if (!absl::IsUnavailable(status) || std::regex_search(message, turned_away)) return status;
    if (std::exchange(logged, message) != message)
      spdlog::warn("waiting for PostgreSQL: {}", message);
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

absl::StatusOr<std::unique_ptr<Store>> OpenPostgres(const std::string& url) {
  GRADUS_ASSIGN_OR_RETURN(const auto connection, Postgres::Connect(url));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, BeginStartUp(*connection));
  GRADUS_RETURN_IF_ERROR(version == 0 ? CreateTables(*connection)
                                      : CheckStoreVersion(version, "PostgreSQL"));
  GRADUS_RETURN_IF_ERROR(connection->Commit());
  std::unique_ptr<Database> pool = MakePool(url);
  std::unique_ptr<Blobs> pieces = MakePieceTable(*pool);
  return std::make_unique<Store>(std::move(pool), std::move(pieces));
}

}  // namespace gradus::store
