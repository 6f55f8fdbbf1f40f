#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "gradus/core/linalg/threads.h"
#include "gradus/server/flags.h"
#include "gradus/server/process.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/rpc/service.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/server/upgrade/upgrade.h"

namespace gradus::server {
namespace {

// Gives an empty text for an empty path.
absl::StatusOr<std::string> ReadSecret(const std::string& path) {
  std::ostringstream text;
  if (path.empty() || text << std::ifstream(path).rdbuf()) return text.str();
  return absl::InvalidArgumentError(fmt::format("{} is missing, empty or unreadable", path));
}

absl::StatusOr<rpc::Server::Options> ServerOptions(const Flags& flags) {
  rpc::Server::Options options{.max_message_bytes = flags.limits.max_message_bytes,
                               .most_threads = std::clamp<size_t>(AvailableCores(), 1, 8)};
  GRADUS_ASSIGN_OR_RETURN(options.certificate, ReadSecret(flags.tls_cert));
  GRADUS_ASSIGN_OR_RETURN(options.key, ReadSecret(flags.tls_key));
  GRADUS_ASSIGN_OR_RETURN(options.client_authority, ReadSecret(flags.tls_client_ca));
  return options;
}

absl::StatusOr<std::optional<rpc::Tokens>> ReadTokens(const std::string& path) {
  if (path.empty()) return std::nullopt;
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadSecret(path));
  absl::StatusOr<rpc::Tokens> tokens = rpc::Tokens::Parse(text);
  if (tokens.ok()) return *std::move(tokens);
  return absl::InvalidArgumentError(fmt::format("{}: {}", path, core::Message(tokens.status())));
}

// While the store opens, a signal ends the process at once. An upgrade can be long, and is safe to
// kill.
absl::StatusOr<std::unique_ptr<store::Store>> OpenStore(const Flags& flags,
                                                        const sigset_t& stop_signals) {
  pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  auto store = flags.postgres.empty() ? upgrade::OpenOrUpgradeSqlite(flags.data)
                                      : upgrade::OpenOrUpgradePostgres(flags.postgres);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  return store;
}

// Tidies up and reports on health every second until a signal comes, and then drains.
void Supervise(const Flags& flags, const sigset_t& stop_signals, rpc::Service& service,
               session::SessionTable& sessions, rpc::Metrics& metrics) {
  rpc::Metrics::Levels levels{.serving = true};
  const auto report = [&] {
    service.SetServing(levels.serving);
    metrics.Set(levels);
  };
  const timespec second{.tv_sec = 1};
  do {
    const absl::Status store = sessions.Tidy();
    if (store.ok() && !levels.serving) spdlog::info("the store is in reach again");
    if (!store.ok() && levels.serving) spdlog::error("not serving: {}", core::Message(store));
    levels = {store.ok(), store.ok() ? sessions.Count().value_or(levels.sessions) : levels.sessions,
              sessions.memory().used(), sessions.transfers().used(), service.open_calls()};
    report();
  } while (sigtimedwait(&stop_signals, nullptr, &second) < 0);

  spdlog::info("stopping");
  levels.serving = false;
  report();
  const timespec drain{.tv_sec = flags.drain_seconds};
  sigtimedwait(&stop_signals, nullptr, &drain);  // A second signal ends the drain early.
}

absl::Status Serve(const Flags& flags) {
  // The signals are blocked before any thread starts, so that only Supervise receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  TuneProcess();

  GRADUS_ASSIGN_OR_RETURN(const rpc::Server::Options options, ServerOptions(flags));
  GRADUS_ASSIGN_OR_RETURN(std::optional<rpc::Tokens> tokens, ReadTokens(flags.token_file));
  const bool locked = !options.certificate.empty() && (tokens || !options.client_authority.empty());
  GRADUS_ASSIGN_OR_RETURN(rpc::Address address,
                          rpc::ClaimAddress(flags.listen, locked || flags.insecure));
  rpc::Metrics metrics;
  if (!flags.metrics.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const rpc::Address scraped,
                            rpc::ClaimAddress(flags.metrics, /*public_allowed=*/true));
    GRADUS_ASSIGN_OR_RETURN(const int port, metrics.Expose(scraped.ToString()));
    spdlog::info("metrics at http://{}:{}/metrics", scraped.host, port);
  }

  GRADUS_ASSIGN_OR_RETURN(const auto store, OpenStore(flags, stop_signals));
  core::SetThreadCount(flags.threads);
  session::SessionTable sessions(*store, flags.limits,
                                 [&metrics](auto took) { metrics.CountCommit(took); });
  rpc::Service service(sessions, metrics, std::move(tokens));
  GRADUS_ASSIGN_OR_RETURN(auto server,
                          rpc::Server::Start(std::move(address), options,
                                             std::bind_front(&rpc::Service::Serve, &service)));
  // This one has no TLS, for probes that have no certificate.
  std::unique_ptr<rpc::Server> health;
  if (!flags.health.empty()) {
    GRADUS_ASSIGN_OR_RETURN(rpc::Address probed,
                            rpc::ClaimAddress(flags.health, /*public_allowed=*/true));
    GRADUS_ASSIGN_OR_RETURN(
        health, rpc::Server::Start(std::move(probed), {.max_message_bytes = 1024},
                                   std::bind_front(&rpc::Service::ServeHealth, &service)));
  }
  spdlog::info("gradus-server {} with {} kernels; sessions are kept in {}", GRADUS_VERSION,
               core::SimdTarget(),
               store->shared() ? "PostgreSQL" : std::filesystem::absolute(flags.data).string());
  spdlog::info("listening on {}", server->address());

  Supervise(flags, stop_signals, service, sessions, metrics);
  server.reset();
  spdlog::info("stopped");
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradus::server

int main(int argc, char** argv) {
  const auto parsed = gradus::server::ParseFlags(argc, argv);
  const auto* flags = std::get_if<gradus::server::Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);

  umask(S_IRWXG | S_IRWXO);  // Sessions and sockets are this user's alone.
  // A write past a file-size limit, or to a log that no one reads, must fail and not end the
  // process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  gradus::server::StartLogging(flags->log_level, flags->log_format == "json");

  const absl::Status status = flags->backup.empty()
                                  ? gradus::server::Serve(*flags)
                                  : gradus::store::BackUpSqlite(flags->data, flags->backup);
  if (!status.ok()) spdlog::critical("{}", gradus::core::Message(status));
  return status.ok() ? 0 : 1;
}
