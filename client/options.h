#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <functional>
#include <string>

namespace gradus {

// The value of an environment variable, or `otherwise` if it is unset or empty.
std::string FromEnvironment(const char* name, const char* otherwise = "");

struct ClientOptions {
  // HOST:PORT or unix:PATH; or tls://HOST:PORT, for TLS with the system's authorities.
  std::string address = FromEnvironment("GRADUS_SERVER", "127.0.0.1:50051");
  std::string token = FromEnvironment("GRADUS_TOKEN");
  // Paths of PEM files. Any of them turns TLS on.
  std::string tls_ca = FromEnvironment("GRADUS_TLS_CA");
  std::string client_cert = FromEnvironment("GRADUS_CLIENT_CERT");
  std::string client_key = FromEnvironment("GRADUS_CLIENT_KEY");
  // Allows the token to leave this machine without TLS.
  bool insecure = false;
  // How long to wait for a server that has never answered.
  std::chrono::duration<double> connect_timeout = std::chrono::seconds(30);
  // How long to go on resending to a server that has answered before. It is long because giving up
  // may cost an evaluation.
  std::chrono::duration<double> retry_timeout = std::chrono::minutes(10);
  // If set, this is called with the cause, once for each call that has waited for a second.
  std::function<void(const absl::Status&)> on_waiting;
};

// The server's name for why it refused, such as "NOT_FINITE"; empty if the error is not its own.
std::string ReasonOf(const absl::Status& status);

}  // namespace gradus
