#include "gradus/server/rpc/gate.h"

#include <absl/cleanup/cleanup.h>

#include "gradus/server/rpc/status.h"

namespace gradus::rpc {

grpc::Status Gate::Pass(grpc::ServerContext& context, Handler handler) {
  const absl::Status status = Admit(context, handler);
  if (!status.ok() && !absl::IsCancelled(status)) metrics_.CountRefusal(core::ReasonName(status));
  return ToGrpc(&context, status);
}

absl::Status Gate::Admit(grpc::ServerContext& context, Handler handler) {
  std::optional<std::string> tenant = "";
  if (tokens_) {
    const auto header = context.client_metadata().find("authorization");
    if (header == context.client_metadata().end()) {
      return absl::UnauthenticatedError(
          "this server needs a token; clients take it from GRADUS_TOKEN");
    }
    tenant = tokens_->TenantOf({header->second.data(), header->second.size()});
    if (!tenant) return absl::UnauthenticatedError("the token is not one that this server knows");
  }
  const size_t limit = sessions_.limits().max_streams;
  const absl::Cleanup leave = [this] { --open_calls_; };
  if (++open_calls_ > limit) {
    return core::Error(
        core::kOverLimit,
        "the server has {} calls and streams open, which is its limit (--max-streams)", limit);
  }
  try {
    return handler({sessions_, metrics_, context, *std::move(tenant)});
  } catch (const std::bad_alloc&) {
    return core::Error(core::kOverLimit, "the server is out of memory");
  }
}

}  // namespace gradus::rpc
