#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>

#include "gradus/client/options.h"

namespace gradus::internal {

// Refuses options that are incomplete, or that would send a token in the clear.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const ClientOptions& options);

}  // namespace gradus::internal
