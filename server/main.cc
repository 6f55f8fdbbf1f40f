#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sysexits.h>

#include <absl/cleanup/cleanup.h>
#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>

#include "gradus/core/linalg/threads.h"
#include "gradus/server/engine/engine.h"
#include "gradus/server/flags.h"
#include "gradus/server/front.h"
#include "gradus/server/process.h"
#include "gradus/server/rpc/listener.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/rpc/service.h"
#include "gradus/server/salvage/salvage.h"
#include "gradus/server/store/postgres/database.h"
#include "gradus/server/supervisor.h"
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
  // gRPC has room for the largest message that can be accepted, and for a few chunks of many.
  const size_t transfer_bytes = flags.limits.transfer_bytes;
  const size_t buffer_bytes =
      std::max(transfer_bytes / 4, std::min(transfer_bytes, flags.limits.max_message_bytes));
  rpc::Server::Options options{.max_message_bytes = flags.limits.max_message_bytes,
                               .buffer_bytes = buffer_bytes,
                               .most_threads = std::clamp<size_t>(AvailableCores(), 1, 8)};
  if (flags.attach) options.most_connections = SIZE_MAX;  // An engine counts its clients.
  GRADUS_ASSIGN_OR_RETURN(options.certificate, ReadSecret(flags.tls_cert));
  GRADUS_ASSIGN_OR_RETURN(options.key, ReadSecret(flags.tls_key));
  GRADUS_ASSIGN_OR_RETURN(options.client_authority, ReadSecret(flags.tls_client_ca));
  return options;
}

absl::StatusOr<std::optional<rpc::Tokens>> ReadTokens(const Flags& flags) {
  if (flags.token_file.empty() && flags.tokens.empty()) return std::nullopt;
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadSecret(flags.token_file));
  absl::StatusOr<rpc::Tokens> tokens = rpc::Tokens::Parse(text + flags.tokens);
  if (tokens.ok()) return *std::move(tokens);
  return absl::InvalidArgumentError(
      fmt::format("{}: {}", flags.tokens.empty() ? flags.token_file : "--tokens",
                  core::Message(tokens.status())));
}

// While the store opens, a signal ends the process at once. An upgrade or a wait for the database
// can be long, and is safe to kill. An engine already has its turn, and any other server of a data
// folder takes one.
absl::StatusOr<std::unique_ptr<store::Store>> OpenStore(const Flags& flags,
                                                        const sigset_t& stop_signals,
                                                        std::optional<engine::Turn>& turn) {
  pthread_sigmask(SIG_UNBLOCK, &stop_signals, nullptr);
  const absl::Cleanup block = [&] { pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr); };
  if (!flags.postgres.empty()) {
    GRADUS_RETURN_IF_ERROR(store::WaitForPostgres(flags.postgres));
    return upgrade::OpenOrUpgradePostgres(flags.postgres);
  }
  if (!flags.attach) {
    GRADUS_ASSIGN_OR_RETURN(turn, engine::Turn::TakeOver(flags.data));
  }
  return upgrade::OpenOrUpgradeSqlite(flags.data);
}

// Reports on health until a signal comes or an engine is to leave, and then drains.
void ServeUntilStopped(const Flags& flags, const sigset_t& stop_signals, Front& front,
                       rpc::Service& service, const Supervisor& supervisor,
                       session::SessionTable& sessions, rpc::Metrics& metrics,
                       engine::Engine* engine) {
  const auto report = [&](bool serving) {
    service.SetServing(serving);
    metrics.Set({serving, supervisor.session_count(), sessions.memory().used(),
                 sessions.transfers().used(), service.open_calls()});
  };
  const timespec period{.tv_nsec = 250'000'000};
  bool was_serving = true;
  do {
    absl::Status health = supervisor.health();
    if (front.listener().is_full())
      health.Update(absl::UnavailableError("no file descriptors are left for new connections"));
    if (health.ok() && !was_serving) spdlog::info("serving again");
    if (!health.ok() && was_serving) spdlog::error("not serving: {}", core::Message(health));
    was_serving = health.ok();
    report(was_serving);
    front.server().CutOverdueCalls();
    if (engine != nullptr &&
        engine->ShouldLeave(front.server().CountConnections(), sessions.has_ephemeral_sessions()))
      break;
  } while (sigtimedwait(&stop_signals, nullptr, &period) < 0);

  spdlog::info("stopping");
  report(false);
  const timespec drain{.tv_sec = flags.drain_seconds};
  sigtimedwait(&stop_signals, nullptr, &drain);  // A second signal ends the drain early.
}

// `engine` is null unless a client has started this server.
absl::Status Serve(const Flags& flags, engine::Engine* engine) {
  // The signals are blocked before any thread starts, so that only this one receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGHUP, SIG_IGN);  // Closing the terminal does not end a server.
  TuneProcess();

  GRADUS_ASSIGN_OR_RETURN(const rpc::Server::Options options, ServerOptions(flags));
  GRADUS_ASSIGN_OR_RETURN(std::optional<rpc::Tokens> tokens, ReadTokens(flags));
  const bool authenticates = tokens || !options.client_authority.empty();
  const bool public_allowed = flags.insecure || (authenticates && !options.certificate.empty());
  std::unique_ptr<rpc::Listener> listener;
  if (engine == nullptr) {
    GRADUS_ASSIGN_OR_RETURN(listener, rpc::Listener::Bind(flags.listen, public_allowed));
  }
  rpc::Metrics metrics;
  if (!flags.metrics.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const std::string address, metrics.Expose(flags.metrics));
    spdlog::info("metrics at http://{}/metrics", address);
  }

  std::optional<engine::Turn> turn;
  GRADUS_ASSIGN_OR_RETURN(const auto store, OpenStore(flags, stop_signals, turn));
  core::SetThreadCount(flags.threads);
  session::SessionTable sessions(*store, flags.limits,
                                 [&metrics](auto took) { metrics.CountCommit(took); });
  rpc::Service service(sessions, metrics, std::move(tokens));
  const Supervisor supervisor(*store, sessions);

  // This one has no TLS, for probes that have no certificate.
  std::unique_ptr<rpc::Server> health;
  std::unique_ptr<rpc::Listener> probes;
  if (!flags.health.empty()) {
    GRADUS_ASSIGN_OR_RETURN(
        health, rpc::Server::Start({.most_connections = kOpenConnections},
                                   std::bind_front(&rpc::Service::ServeHealth, &service)));
    GRADUS_ASSIGN_OR_RETURN(probes, rpc::Listener::Bind(flags.health, /*public_allowed=*/true));
    GRADUS_RETURN_IF_ERROR(
        probes->Start(/*spare_descriptors=*/8, [&](int connection) { health->Adopt(connection); }));
  }
  {
    Front front(flags, options, service);
    GRADUS_RETURN_IF_ERROR(front.Start());
    if (engine != nullptr) {
      GRADUS_ASSIGN_OR_RETURN(const store::Path socket, front.ListenForFolder());
      engine->ReportListening(socket);
    } else {
      GRADUS_RETURN_IF_ERROR(front.Listen(std::move(listener), !authenticates && !flags.insecure));
    }
    spdlog::info("gradus-server {} with {} kernels; sessions are kept in {}", GRADUS_VERSION,
                 core::SimdTarget(),
                 store->shared() ? "PostgreSQL" : std::filesystem::absolute(flags.data).string());
    spdlog::info("listening on {}", front.listener().address());
    if (turn) turn->Announce(front.ListenForFolder().value_or(""), /*is_engine=*/false);
    ServeUntilStopped(flags, stop_signals, front, service, supervisor, sessions, metrics, engine);
  }
  spdlog::info("stopped");
  return absl::OkStatus();
}

// Of the user's settings, an engine takes only the limits and those of the log.
absl::Status Attach(const Flags& flags) {
  GRADUS_ASSIGN_OR_RETURN(const store::Path folder, engine::WholePathOf(flags.data));
  const auto serve = [&](engine::Engine& engine) {
    StartLogging(flags.log_level, flags.log_format == "json");
    return Serve(
        {.data = folder, .attach = flags.attach, .threads = flags.threads, .limits = flags.limits},
        &engine);
  };
  GRADUS_ASSIGN_OR_RETURN(const store::Path socket, engine::Attach(folder, serve));
  std::cout << "listening on unix:" << socket.string() << '\n' << folder.string() << '\n';
  return absl::OkStatus();
}

absl::Status Run(const Flags& flags) {
  const salvage::Source source{flags.data, flags.postgres};
  if (flags.check) return salvage::Check(source, std::cout);
  if (!flags.salvage.empty()) return salvage::Salvage(source, flags.salvage, std::cout);
  if (!flags.backup.empty()) return salvage::BackUp(flags.data, flags.backup, std::cout);
  return Serve(flags, nullptr);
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
  if (flags->attach) {
    // The client shows this line to its user, so it is not a line of the log.
    const absl::Status status = gradus::server::Attach(*flags);
    if (status.ok()) return 0;
    std::puts(gradus::core::Message(status).c_str());
    return absl::IsUnavailable(status) ? EX_TEMPFAIL : 1;
  }
  gradus::server::StartLogging(flags->log_level, flags->log_format == "json");

  const absl::Status status = gradus::server::Run(*flags);
  if (!status.ok()) spdlog::critical("{}", gradus::core::Message(status));
  return status.ok() ? 0 : 1;
}
