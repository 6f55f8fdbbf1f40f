#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <functional>
#include <string>

namespace gradus {

// GRADUS_SERVER if it is set, and 127.0.0.1:50051 if not.
std::string DefaultAddress();

struct ClientOptions {
  std::string address = DefaultAddress();  // HOST:PORT or unix:PATH.
  // How long to wait for a server that has never answered.
  std::chrono::duration<double> connect_timeout = std::chrono::seconds(30);
  // How long to go on resending to one that has. Long, because giving up may cost an evaluation.
  std::chrono::duration<double> retry_timeout = std::chrono::minutes(10);
  // Optional. Told why, once for each call that has been kept waiting for a second.
  std::function<void(const absl::Status&)> on_waiting;
};

// The server's name for why it refused, such as "NOT_FINITE"; empty if the error is not its own.
std::string ReasonOf(const absl::Status& status);

}  // namespace gradus
