#pragma once

#include <absl/status/status.h>
#include <grpcpp/server_context.h>

namespace gradus::rpc {

// A longer one could overflow the client's limit on metadata and arrive as another error.
inline constexpr size_t kLongestMessage = 1024;
inline std::string ShortMessage(const absl::Status& status) {
  return std::string(status.message().substr(0, kLongestMessage));
}

// The one place where an error becomes a gRPC status, with its reason in the trailers.
grpc::Status ToGrpc(grpc::ServerContext* context, const absl::Status& status);

// For a handler whose stream broke. No one is there to read it.
inline absl::Status ClientLeft() { return absl::CancelledError("the client went away"); }

}  // namespace gradus::rpc
