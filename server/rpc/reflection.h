#pragma once

#include <grpcpp/impl/service_type.h>

#include "gradus/server/rpc/gate.h"

namespace gradus::rpc {

// Server reflection, v1 and v1alpha. gRPC's own cannot be put behind the gate, and has only
// v1alpha.
class ReflectionService final : public grpc::Service {
 public:
  explicit ReflectionService(Gate& gate);
};

}  // namespace gradus::rpc
