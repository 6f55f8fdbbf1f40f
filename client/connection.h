// Private to the library, which keeps gRPC's headers out of its users' builds.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>

#include "gradus/client/options.h"
#include "gradus/v1/service.grpc.pb.h"

namespace gradus::internal {

// The channel, and the one policy for trying again. gRPC's own retries stop at 256 KiB and do not
// cover a stream under way. Any thread may call.
class Connection {
 public:
  using Stub = v1::OptimizerService::Stub;

  explicit Connection(ClientOptions options);

  Stub& stub() { return *stub_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // Runs `attempt` until it succeeds, the server refuses it or the time is up. It must be harmless
  // to repeat.
  absl::Status Retry(absl::FunctionRef<absl::Status()> attempt);

  // The same for an attempt that is one whole call.
  absl::Status Call(const std::string& session_id,
                    absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt);

  template <class Request, class Response>
  absl::StatusOr<Response> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const std::string& session_id, const Request& request) {
    Response response;
    const absl::Status status = Call(session_id, [&](grpc::ClientContext& context) {
      return (*stub_.*method)(&context, request, &response);
    });
    if (!status.ok()) return status;
    return response;
  }

  // Adds the token, and the session's id, which proxies route by.
  void Prepare(grpc::ClientContext& context, const std::string& session_id) const;

 private:
  absl::Status Unreachable() const;

  const ClientOptions options_;
  absl::Status setup_;  // If this is an error, there is no channel, and every call ends with it.
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<Stub> stub_;
  std::atomic<bool> answered_ = false;
};

// Of a call that has finished.
absl::Status StatusOf(const grpc::Status& status, const grpc::ClientContext& context);

// Of a step in a batch; OK if `error` is unset.
absl::Status StatusOf(const v1::BatchStepResponse::Error& error);

std::string NewRequestId();

}  // namespace gradus::internal
