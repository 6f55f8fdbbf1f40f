#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <csignal>

#include "gradus/server/flags.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/store/sqlite_folder.h"
#include "gradus/server/store/sqlite_store.h"

namespace gradus::server {
namespace {

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only the wait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);

  GRADUS_ASSIGN_OR_RETURN(rpc::Address address, rpc::ClaimAddress(flags.listen));
  GRADUS_ASSIGN_OR_RETURN(const auto store, store::OpenSqliteStore(flags.data));
  session::SessionTable sessions(*store, flags.limits);
  GRADUS_ASSIGN_OR_RETURN(auto server, rpc::Server::Start(std::move(address), sessions));
  spdlog::info("gradus-server {} with {} kernels; sessions are kept in {}", GRADUS_VERSION,
               core::SimdTarget(), std::filesystem::absolute(flags.data).string());
  spdlog::info("listening on {}", server->address());

  const timespec between_tidyings{.tv_sec = 1};
  while (sigtimedwait(&stop_signals, nullptr, &between_tidyings) < 0) sessions.Tidy();

  spdlog::info("stopping");
  server.reset();
  sessions.SnapshotAll();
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
  spdlog::set_default_logger(spdlog::stderr_color_mt("gradus"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
  spdlog::set_level(spdlog::level::from_str(flags->log_level));

  const absl::Status status = flags->backup.empty()
                                  ? gradus::server::Serve(*flags)
                                  : gradus::store::Backup(flags->data, flags->backup);
  if (!status.ok()) fmt::print(stderr, "gradus-server: {}\n", gradus::core::Message(status));
  return status.ok() ? 0 : 1;
}
