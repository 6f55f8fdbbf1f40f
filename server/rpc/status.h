#pragma once

#include <absl/status/status.h>
#include <grpcpp/server_context.h>

namespace gradus::rpc {

// The one place where an error becomes a gRPC status, with its reason in the trailers.
grpc::Status ToGrpc(grpc::ServerContext* context, const absl::Status& status);

// For a handler whose stream broke. No one is there to read it.
inline absl::Status ClientLeft() { return absl::CancelledError("the client went away"); }

}  // namespace gradus::rpc
