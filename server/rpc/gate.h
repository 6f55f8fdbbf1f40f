#pragma once

#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/specs.h"
#include "gradus/server/rpc/status.h"

namespace gradus::rpc {

// What every call passes through on its way to its handler and back.
class Gate {
 public:
  explicit Gate(session::SessionTable& sessions) : sessions_(sessions) {}

  template <class Input>
  grpc::Status operator()(auto handler, grpc::ServerContext* context, Input& input,
                          auto&... output) const {
    if constexpr (std::is_base_of_v<google::protobuf::Message, Input>) {
      if (const absl::Status known = CheckKnownFields(input); !known.ok())
        return ToGrpc(context, known);
    }
    return ToGrpc(context, handler({sessions_, *context}, input, output...));
  }

 private:
  session::SessionTable& sessions_;
};

}  // namespace gradus::rpc
