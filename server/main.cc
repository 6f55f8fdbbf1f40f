#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "gradus/core/linalg/threads.h"
#include "gradus/server/flags.h"
#include "gradus/server/logging.h"
#include "gradus/server/machine.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/store/open.h"

namespace gradus::server {
namespace {

// Empty for no path.
absl::StatusOr<std::string> ReadSecret(const std::string& path) {
  std::ostringstream text;
  if (path.empty() || text << std::ifstream(path).rdbuf()) return text.str();
  return absl::InvalidArgumentError(fmt::format("{} is missing, empty or unreadable", path));
}

absl::StatusOr<rpc::Security> ReadSecurity(const Flags& flags) {
  rpc::Security security;
  GRADUS_ASSIGN_OR_RETURN(security.certificate, ReadSecret(flags.tls_cert));
  GRADUS_ASSIGN_OR_RETURN(security.key, ReadSecret(flags.tls_key));
  GRADUS_ASSIGN_OR_RETURN(security.client_authority, ReadSecret(flags.tls_client_ca));
  if (flags.token_file.empty()) return security;
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadSecret(flags.token_file));
  absl::StatusOr<rpc::Tokens> tokens = rpc::Tokens::Parse(text);
  if (!tokens.ok())
    return absl::InvalidArgumentError(
        fmt::format("{}: {}", flags.token_file, core::Message(tokens.status())));
  security.tokens = *std::move(tokens);
  return security;
}

// Tidies up and reports on health every second, until a signal comes; then drains.
void Supervise(const Flags& flags, const sigset_t& stop_signals, rpc::Server& server,
               rpc::Server* health, session::SessionTable& sessions, rpc::Metrics& metrics) {
  rpc::Metrics::Levels levels{.serving = true};
  const auto report = [&] {
    server.SetServing(levels.serving);
    if (health != nullptr) health->SetServing(levels.serving);
    metrics.Set(levels);
  };
  const timespec second{.tv_sec = 1};
  do {
    const absl::Status store = sessions.Tidy();
    if (store.ok() && !levels.serving) spdlog::info("the store is in reach again");
    if (!store.ok() && levels.serving) spdlog::error("not serving: {}", core::Message(store));
    levels = {store.ok(), store.ok() ? sessions.Count().value_or(levels.sessions) : levels.sessions,
              sessions.memory().used(), sessions.transfers().used(), server.open_calls()};
    report();
  } while (sigtimedwait(&stop_signals, nullptr, &second) < 0);

  spdlog::info("stopping");
  levels.serving = false;
  report();
  const timespec drain{.tv_sec = flags.drain_seconds};
  sigtimedwait(&stop_signals, nullptr, &drain);  // A second signal cuts it short.
}

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only Supervise receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  TuneProcess();
  core::SetExtraThreads(flags.threads - 1);

  GRADUS_ASSIGN_OR_RETURN(const rpc::Security security, ReadSecurity(flags));
  const bool locked =
      !security.certificate.empty() && (security.tokens || !security.client_authority.empty());
  GRADUS_ASSIGN_OR_RETURN(rpc::Address address,
                          rpc::ClaimAddress(flags.listen, locked || flags.insecure));
  rpc::Metrics metrics;
  if (!flags.metrics.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const rpc::Address scraped,
                            rpc::ClaimAddress(flags.metrics, /*public_allowed=*/true));
    GRADUS_ASSIGN_OR_RETURN(const int port, metrics.Expose(scraped.ToString()));
    spdlog::info("metrics at http://{}:{}/metrics", scraped.host, port);
  }

  GRADUS_ASSIGN_OR_RETURN(auto database, flags.postgres.empty()
                                             ? store::OpenSqlite(flags.data)
                                             : store::OpenPostgres(flags.postgres));
  store::Store store(std::move(database));
  store.on_commit = [&metrics](auto took) { metrics.CountCommit(took); };
  session::SessionTable sessions(store, flags.limits);
  GRADUS_ASSIGN_OR_RETURN(auto server,
                          rpc::Server::Start(std::move(address), security, sessions, metrics));
  std::unique_ptr<rpc::Server> health;
  if (!flags.health.empty()) {
    GRADUS_ASSIGN_OR_RETURN(rpc::Address probed,
                            rpc::ClaimAddress(flags.health, /*public_allowed=*/true));
    GRADUS_ASSIGN_OR_RETURN(health, rpc::Server::StartHealthOnly(std::move(probed)));
  }
  spdlog::info("gradus-server {} with {} kernels; sessions are kept in {}", GRADUS_VERSION,
               core::SimdTarget(),
               store.shared() ? "PostgreSQL" : std::filesystem::absolute(flags.data).string());
  spdlog::info("listening on {}", server->address());

  Supervise(flags, stop_signals, *server, health.get(), sessions, metrics);
  server.reset();
  if (sessions.Count().ok()) sessions.SnapshotAll();  // Or each session would wait for the store.
  spdlog::info("stopped");
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradus::server

int main(int argc, char** argv) {
  const auto parsed = gradus::server::ParseFlags(argc, argv);
  const auto* flags = std::get_if<gradus::server::Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);

  umask(S_IRWXG | S_IRWXO);       // Sessions and sockets are this user's alone.
  std::signal(SIGXFSZ, SIG_IGN);  // A file-size limit is a full disk, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);  // Nor is a log that no one reads.
  gradus::server::StartLogging(flags->log_level, flags->log_format == "json");

  const absl::Status status = flags->backup.empty()
                                  ? gradus::server::Serve(*flags)
                                  : gradus::store::BackUpSqlite(flags->data, flags->backup);
  if (!status.ok()) spdlog::critical("{}", gradus::core::Message(status));
  return status.ok() ? 0 : 1;
}
