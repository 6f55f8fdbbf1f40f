#include "gradus/server/rpc/incoming_step.h"
#include "gradus/server/rpc/status.h"

namespace gradus::rpc {
namespace {

absl::StatusOr<session::StepResult> ApplyStep(const Call& call, const Target& target,
                                              IncomingStep& step) {
  GRADUS_ASSIGN_OR_RETURN(session::Contribution contribution, step.Finish());
  const Metrics::Time began = call.metrics.Now();
  auto result = target.session->Step(target.uid, std::move(contribution),
                                     [&] { return call.context.IsCancelled(); });
  if (result.ok()) call.metrics.CountStep(result->replayed, began);
  return result;
}

void PutChunk(const core::Vector& chunk, WireFormat format, wire::ResponseFrame& reply) {
  v1::Vector& point = *reply.message.mutable_next()->mutable_point();
  if (format != ToProto(chunk.type()) || chunk.bytes().size() < wire::kSmallPayload) {
    ToProto(chunk, format, point);
    return;
  }
  // gRPC sends straight from the session's vector, which it keeps alive until it is done.
  auto* held = new core::Vector(chunk);
  point.set_raw_type(format);
  reply.outgoing = grpc::Slice(
      held->mutable_bytes(), held->bytes().size(),
      [](void* it) { delete static_cast<core::Vector*>(it); }, held);
}

// `request` holds the step's first message.
absl::Status ServeStep(const Call& call, const Target& target, wire::RequestFrame& request,
                       StepStream& stream) {
  IncomingStep step(call, target, request.message);
  do {
    GRADUS_RETURN_IF_ERROR(step.Add(request.message, request.Raw(request.message.gradient())));
  } while (step.wants_more() && stream.Read(&request));
  if (step.wants_more() && call.context.IsCancelled()) return ClientLeft();
  GRADUS_ASSIGN_OR_RETURN(const session::StepResult result, ApplyStep(call, target, step));

  wire::ResponseFrame reply;
  ToProto(result, reply.message);
  const auto send = [&](const core::Vector& chunk, bool more) {
    if (result.progress.running()) PutChunk(chunk, step.reply_format(), reply);
    if (more) reply.message.mutable_next()->mutable_point()->set_more(true);
    const bool written = stream.Write(reply);
    reply.message.Clear();
    return written;
  };
  return SendInChunks(result.progress.running() ? result.next.point : core::Vector(), send)
             ? absl::OkStatus()
             : ClientLeft();
}

}  // namespace

absl::Status Step(const Call& call, const v1::StepRequest& request, v1::StepResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const Target target, FindTarget(call, request));
  IncomingStep step(call, target, request);
  if (step.reply_bytes() > kReplyRoom) {
    return core::Error(core::kOverLimit,
                       "the reply would have {} bytes, past the 4 MiB that clients accept, so the "
                       "step was not applied; use StreamSteps",
                       step.reply_bytes());
  }
  GRADUS_RETURN_IF_ERROR(step.Add(request));
  GRADUS_ASSIGN_OR_RETURN(const session::StepResult result, ApplyStep(call, target, step));
  ToProto(result, step.reply_format(), response);
  return absl::OkStatus();
}

absl::Status StreamSteps(const Call& call, StepStream& stream) {
  wire::RequestFrame request;
  if (!stream.Read(&request)) return absl::OkStatus();
  GRADUS_ASSIGN_OR_RETURN(const Target target, FindTarget(call, request.message));
  do {
    GRADUS_RETURN_IF_ERROR(ServeStep(call, target, request, stream));
  } while (stream.Read(&request));
  return absl::OkStatus();
}

}  // namespace gradus::rpc
