#include "gradus/server/rpc/status.h"

#include <spdlog/spdlog.h>

#include "gradus/core/base/error.h"
#include "gradus/server/session/receipts.h"

namespace gradus::rpc {

grpc::Status ToGrpc(grpc::ServerContext* context, const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  const std::string message = ShortMessage(status);
  const std::string reason = core::ReasonName(status);
  spdlog::debug("refused a call: {}: {}", reason, message);
  // A reason marks the server's own verdict. A cut stream is not one, and clients retry it.
  if (!absl::IsCancelled(status)) context->AddTrailingMetadata("gradus-reason", reason);
  if (const auto step = session::ExpectedStep(status)) {
    context->AddTrailingMetadata("gradus-expected-step", std::to_string(*step));
  }
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

}  // namespace gradus::rpc
