#pragma once

#include <atomic>

#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/specs.h"
#include "gradus/server/rpc/tokens.h"

namespace gradus::rpc {

// What every call but a health check passes through: authentication, the limit on calls, and on the
// way back its status. A handler can reach sessions only by the Call that it gets here.
class Gate {
 public:
  // Without `tokens`, every caller is the default tenant.
  Gate(session::SessionTable& sessions, Metrics& metrics, std::optional<Tokens> tokens)
      : sessions_(sessions), metrics_(metrics), tokens_(std::move(tokens)) {}

  template <class Input>
  grpc::Status operator()(auto handler, grpc::ServerContext* context, Input& input,
                          auto&... output) {
    return Pass(*context, [&](const Call& call) {
      if constexpr (std::is_base_of_v<google::protobuf::Message, Input>)
        GRADUS_RETURN_IF_ERROR(CheckKnownFields(input));
      return handler(call, input, output...);
    });
  }

  size_t open_calls() const { return open_calls_; }

 private:
  using Handler = absl::FunctionRef<absl::Status(const Call&)>;

  grpc::Status Pass(grpc::ServerContext& context, Handler handler);
  absl::Status Admit(grpc::ServerContext& context, Handler handler);

  session::SessionTable& sessions_;
  Metrics& metrics_;
  const std::optional<Tokens> tokens_;
  std::atomic<size_t> open_calls_ = 0;
};

}  // namespace gradus::rpc
