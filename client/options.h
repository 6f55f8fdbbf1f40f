#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <functional>
#include <string>

namespace gradus {

// The value of an environment variable, or `otherwise` if it is unset or empty.
std::string FromEnvironment(const char* name, const char* otherwise = "");

inline constexpr int kDefaultPort = 50051;
inline std::string DefaultAddress() { return "127.0.0.1:" + std::to_string(kDefaultPort); }

struct ClientOptions {
  // HOST:PORT or unix:PATH; tls://HOST:PORT, for TLS with the system's authorities; or file:DIR,
  // for the sessions in a folder. If it is empty, it is the default address; or the default folder,
  // if nothing listens there and gradus-server is beside this program or on the PATH.
  std::string address = FromEnvironment("GRADUS_SERVER");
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
