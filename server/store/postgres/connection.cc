#include "gradus/server/store/postgres/connection.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <regex>

namespace gradus::store {
namespace {

// The settings last for one transaction, because a pool such as PgBouncer may run the next on
// another connection. A replica that freezes in mid-transaction holds a session's row until the
// first time-out ends it.
constexpr const char* kSettings = R"(
  SELECT set_config('idle_in_transaction_session_timeout', '3s', true),
    set_config('lock_timeout', '10s', true), set_config('client_min_messages', 'warning', true),
    set_config('synchronous_commit', '{}', true))";

// libpq ends the password at a '/' or an '@', and quotes the rest in its errors as a host or a
// port.
bool HasUnescapedPassword(const std::string& url) {
  // Only a value in the query, after a '?' and an '=', may rightly have a further '@'.
  static const std::regex kFurtherAt(R"(^postgres(ql)?://[^/@]*[/@]([^?]*|[^=]*)@)");
  return std::regex_search(url, kFurtherAt);
}

class PostgresRow final : public Sql::Row {
 public:
  PostgresRow(const PGresult* result, int row) : result_(result), row_(row) {}

  std::optional<int64_t> Optional(int column) const override {
    uint64_t big_endian = 0;
    if (PQgetlength(result_, row_, column) != sizeof big_endian) return std::nullopt;
    std::memcpy(&big_endian, PQgetvalue(result_, row_, column), sizeof big_endian);
    return be64toh(big_endian);
  }
  std::string Bytes(int column) const override {
    return {PQgetvalue(result_, row_, column),
            static_cast<size_t>(PQgetlength(result_, row_, column))};
  }

 private:
  const PGresult* result_;
  int row_;
};

// Parameters in libpq's binary form.
struct Bindings {
  static constexpr size_t kMost = 10;
  static constexpr Oid kBytea = 17;
  static constexpr Oid kBigint = 20;

  void operator()(uint64_t value) { (*this)(std::optional<int64_t>(value)); }
  void operator()(int64_t value) { (*this)(std::optional<int64_t>(value)); }
  void operator()(std::optional<int64_t> value) {
    numbers[count] = htobe64(value.value_or(0));
    Add(kBigint, value ? reinterpret_cast<const char*>(&numbers[count]) : nullptr,
        sizeof(uint64_t));
  }
  void operator()(std::string_view bytes) {
    Add(kBytea, bytes.empty() ? "" : bytes.data(), bytes.size());
  }

  void Add(Oid type, const char* value, size_t length) {
    types[count] = type;
    values[count] = value;
    lengths[count] = static_cast<int>(length);
    formats[count++] = 1;
  }

  int count = 0;
  std::array<uint64_t, kMost> numbers{};
  std::array<Oid, kMost> types{};
  std::array<const char*, kMost> values{};
  std::array<int, kMost> lengths{};
  std::array<int, kMost> formats{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Postgres>> Postgres::Connect(const std::string& url) {
  if (HasUnescapedPassword(url)) {
    return absl::InvalidArgumentError(
        "the password in --postgres has a '/' or an '@'; write those as %2F and %40, or give the "
        "password in PGPASSWORD");
  }
  // libpq quotes a URL that it cannot parse, password and all.
  PQconninfoOption* parsed = PQconninfoParse(url.c_str(), nullptr);
  if (parsed == nullptr)
    return absl::InvalidArgumentError("--postgres is not a PostgreSQL URL or connection string");
  PQconninfoFree(parsed);

  // The URL comes last, so it can override the others.
  const std::array<const char*, 6> keys{"connect_timeout", "tcp_user_timeout", "application_name",
                                        "target_session_attrs", "dbname"};
  const std::array<const char*, 6> values{"5", "15000", "gradus", "read-write", url.c_str()};
  std::unique_ptr<Postgres> connection(
      new Postgres(PQconnectdbParams(keys.data(), values.data(), 1)));
  if (PQstatus(connection->connection_) != CONNECTION_OK) return connection->Failure();
  const auto note_warning = [](void* self, const PGresult* notice) {
    const char* severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
    if (severity != nullptr && std::string_view(severity) == "WARNING")
      static_cast<Postgres*>(self)->warned_ = true;
  };
  PQsetNoticeReceiver(connection->connection_, note_warning, connection.get());
  // remote_apply is the one value of synchronous_commit that promises more than `on`.
  GRADUS_ASSIGN_OR_RETURN(
      const uint64_t applies,
      connection->Number(
          "SELECT count(*) WHERE current_setting('synchronous_commit') = 'remote_apply'"));
  connection->settings_ = fmt::format(kSettings, applies != 0 ? "remote_apply" : "on");
  return connection;
}

Postgres::~Postgres() { PQfinish(connection_); }

absl::Status Postgres::Query(const char* sql, Parameters parameters, Visitor visit) {
  GRADUS_RETURN_IF_ERROR(Send(sql, parameters));
  return Finish(visit);
}

// Statements wait in libpq's pipeline until one is needed, and then share a round trip.
absl::Status Postgres::Send(const char* sql, Parameters parameters) {
  Bindings bound;
  for (const Parameter& parameter : parameters) std::visit(bound, parameter);
  if (PQenterPipelineMode(connection_) == 0 ||
      PQsendQueryParams(connection_, sql, bound.count, bound.types.data(), bound.values.data(),
                        bound.lengths.data(), bound.formats.data(), 1) == 0)
    return Failure();
  ++unanswered_;
  return absl::OkStatus();
}

// A pipeline cannot take a script.
absl::Status Postgres::RunScript(const std::string& sql) {
  if (unanswered_ > 0) GRADUS_RETURN_IF_ERROR(Finish([](const Row& /*row*/) {}));
  if (PQsendQuery(connection_, sql.c_str()) == 0) return Failure();
  return Await([](const Row& /*row*/) {});
}

absl::Status Postgres::Begin() {
  GRADUS_RETURN_IF_ERROR(Send("BEGIN ISOLATION LEVEL READ COMMITTED", {}));
  return Send(settings_.c_str(), {});
}

// If its wait for a synchronous standby is cancelled, PostgreSQL commits with only a warning.
absl::Status Postgres::Commit() {
  warned_ = false;
  GRADUS_RETURN_IF_ERROR(Run("COMMIT"));
  if (!warned_) return absl::OkStatus();
  return core::Error(kStoreFailed, "the store failed: the commit may not have reached the standby");
}

// Any error ends a PostgreSQL transaction, unless it is rolled back to a savepoint.
absl::Status Postgres::TryReading(absl::FunctionRef<absl::Status()> read) {
  GRADUS_RETURN_IF_ERROR(Run("SAVEPOINT reading"));
  absl::Status status = read();
  if (core::HasReason(status, kStoreFailed)) return status;
  GRADUS_RETURN_IF_ERROR(RunScript("ROLLBACK TO reading; RELEASE reading"));
  return status;
}

absl::Status Postgres::RollBack() {
  return PQtransactionStatus(connection_) == PQTRANS_IDLE ? absl::OkStatus()
                                                          : RunScript("ROLLBACK");
}

// Waits for all that is in the pipeline, and shows the rows of the last statement to `visit`.
absl::Status Postgres::Finish(Visitor visit) {
  const auto ignore = [](const Row& /*row*/) {};
  absl::Status status = PQpipelineSync(connection_) != 0 ? absl::OkStatus() : Failure();
  for (; unanswered_ > 0; --unanswered_)
    status.Update(Await(unanswered_ == 1 ? visit : Visitor(ignore)));
  status.Update(Await(ignore));  // This is the answer to the sync.
  if (PQexitPipelineMode(connection_) == 0) status.Update(Failure());
  return status;
}

// Waits for the results of one statement or script.
absl::Status Postgres::Await(Visitor visit) {
  absl::Status status;
  while (true) {
    while (PQisBusy(connection_) != 0) {
      pollfd readable{.fd = PQsocket(connection_), .events = POLLIN};
      // libpq has no time-out for this. With the socket shut, it finds the connection broken.
      if (poll(&readable, 1, timeout_ms_) == 0) shutdown(readable.fd, SHUT_RDWR);
      if (PQconsumeInput(connection_) == 0) return Failure();
    }
    const std::unique_ptr<PGresult, void (*)(PGresult*)> result(PQgetResult(connection_), PQclear);
    if (!result || PQresultStatus(result.get()) == PGRES_PIPELINE_SYNC) return status;
    if (PQresultStatus(result.get()) == PGRES_FATAL_ERROR) status.Update(Failure(result.get()));
    changed_ = std::strtoull(PQcmdTuples(result.get()), nullptr, 10) > 0;
    for (int row = 0; row < PQntuples(result.get()); ++row) visit(PostgresRow(result.get(), row));
  }
}

bool Postgres::reusable() const {
  return !read_only_ && PQpipelineStatus(connection_) == PQ_PIPELINE_OFF &&
         PQtransactionStatus(connection_) == PQTRANS_IDLE;
}

absl::Status Postgres::Failure(const pg_result* result) {
  const char* field = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const std::string_view code = field != nullptr ? field : "";
  std::string message =
      result != nullptr ? PQresultErrorMessage(result) : PQerrorMessage(connection_);
  message = message.substr(0, message.find('\n'));
  // The codes are read_only_sql_transaction, disk_full, data_corrupted and index_corrupted.
  if (code == "25006") read_only_ = true;
  if (code == "53100") return DiskFull(message);
  const bool damaged = code == "XX001" || code == "XX002";
  return core::Error(damaged ? core::kDamaged : kStoreFailed, "the store failed: {}", message);
}

}  // namespace gradus::store
