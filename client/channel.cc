#include "gradus/client/channel.h"

#include <grpcpp/create_channel.h>

#include <fstream>
#include <regex>
#include <sstream>

namespace gradus::internal {

absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const ClientOptions& options) {
  constexpr std::string_view kTlsScheme = "tls://";
  bool tls = options.address.starts_with(kTlsScheme);
  const std::string target = options.address.substr(tls ? kTlsScheme.size() : 0);
  grpc::SslCredentialsOptions pem;
  for (const auto& [path, text] : {std::pair(&options.tls_ca, &pem.pem_root_certs),
                                   std::pair(&options.client_cert, &pem.pem_cert_chain),
                                   std::pair(&options.client_key, &pem.pem_private_key)}) {
    if (path->empty()) continue;
    std::ostringstream read;
    if (!(read << std::ifstream(*path).rdbuf()))
      return absl::InvalidArgumentError(*path + " is missing, empty or unreadable");
    *text = read.str();
    tls = true;
  }
  if (options.client_cert.empty() != options.client_key.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key go together");
  }
  const bool local = target.starts_with("unix:") ||
                     std::regex_match(target.substr(0, 256),
                                      std::regex(R"((127(\.\d+){3}|localhost|\[::1\]):\d+)"));
  if (!options.token.empty() && !tls && !local && !options.insecure) {
    return absl::InvalidArgumentError(
        "the token would go to " + target +
        " unencrypted; use TLS, or allow that with the insecure option");
  }

  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // To notice a server that has frozen or vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (local) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      target, tls ? grpc::SslCredentials(pem) : grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace gradus::internal
