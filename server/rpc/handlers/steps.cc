// The three calls that step a session: one step, a stream of them, and a batch.
#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/incoming_step.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/batch.h"

namespace gradus::rpc {
namespace {

async::Task<absl::StatusOr<Target>> FindTarget(const Call& call, const v1::StepRequest& request) {
  GRADUS_CO_ASSIGN_OR_RETURN(auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state,
                             co_await session->Read(request.session_uid()));
  const core::Spec& spec = state->run().spec();
  // Nothing may fail once the handle has moved, since it must outlive the view.
  std::string id = state->id();
  std::string uid = state->uid();
  co_return Target{std::move(session),          std::move(id), std::move(uid),
                   state->run().dimension(),    spec.row_size, spec.data_type,
                   state->policy().has_rounds()};
}

async::Task<absl::StatusOr<session::StepResult>> ApplyStep(const Call& call, const Target& target,
                                                           IncomingStep& step) {
  co_await call.ComputeIfLarge(step.bytes_to_convert());
  GRADUS_CO_ASSIGN_OR_RETURN(session::Contribution contribution, step.Finish());
  const Metrics::Time began = call.metrics.Now();
  absl::StatusOr<session::StepResult> result =
      co_await target.session->Step(target.uid, std::move(contribution), call.ended);
  if (result.ok()) call.metrics.CountStep(result->replayed, began);
  co_return result;
}

void PutChunk(const core::Vector& chunk, WireFormat wire_format, wire::ResponseFrame& reply) {
  v1::Vector& point = *reply.message.mutable_next()->mutable_point();
  if (wire_format != format::ToProto(chunk.type()) || chunk.bytes().size() < wire::kSmallPayload) {
    ToProto(chunk, wire_format, point);
    return;
  }
  // gRPC sends straight from the session's vector, which it keeps alive until it is done.
  auto* held = new core::Vector(chunk);
  point.set_raw_type(wire_format);
  reply.outgoing = grpc::Slice(
      held->mutable_bytes(), held->bytes().size(),
      [](void* it) { delete static_cast<core::Vector*>(it); }, held);
}

// Serves one step of a stream. `request` holds the step's first message.
Handled ServeStep(const Call& call, const Target& target, wire::RequestFrame& request,
                  Stream& stream) {
  IncomingStep step(call.sessions.transfers(), target, request.message);
  for (bool received = true; received;) {
    GRADUS_CO_RETURN_IF_ERROR(step.Add(request.message, request.Raw(request.message.gradient())));
    if (!step.wants_more()) break;
    GRADUS_CO_ASSIGN_OR_RETURN(received, co_await stream.Read(request));
  }
  if (step.wants_more() && call.ended.stop_requested()) co_return ClientLeft();
  GRADUS_CO_ASSIGN_OR_RETURN(const session::StepResult result,
                             co_await ApplyStep(call, target, step));

  wire::ResponseFrame reply;
  ToProtoWithoutPoint(result, reply.message);
  if (!result.progress.running()) co_return co_await stream.Write(reply);
  for (Chunks chunks(result.next.requests.front().point); chunks.more(); reply.message.Clear()) {
    PutChunk(chunks.Next(), step.reply_format(), reply);
    reply.message.mutable_next()->mutable_point()->set_more(chunks.more());
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(reply));
  }
  co_return absl::OkStatus();
}

// A step of a batch that has passed the checks on its own message.
struct AcceptedStep {
  int index;
  Target target;  // It keeps the session alive.
  WireFormat reply_format;
};

void Refuse(const Call& call, const absl::Status& status, v1::BatchStepResponse::Result& result) {
  v1::BatchStepResponse::Error& error = *result.mutable_error();
  error.set_code(static_cast<int>(status.code()));
  error.set_message(ShortMessage(status));
  error.set_reason(core::ReasonName(status));
  error.set_expected_step(session::ExpectedStep(status).value_or(0));
  call.metrics.CountRefusal(error.reason());
}

// Checks each step of a batch, and refuses the whole if it names a session with rounds or if its
// reply could be too large.
Handled GatherBatch(const Call& call, const v1::BatchStepRequest& request,
                    v1::BatchStepResponse& response, std::vector<AcceptedStep>& accepted,
                    std::vector<session::Batch::Item>& items) {
  // Every result needs room for an error message, since any step could be refused.
  constexpr size_t kBytesPerResult = kLongestMessage + 128;
  size_t reply_bytes = 0;
  for (int i = 0; i < request.steps_size() && reply_bytes <= kReplyRoom; ++i) {
    v1::BatchStepResponse::Result& result = *response.add_results();
    absl::StatusOr<Target> target = co_await FindTarget(call, request.steps(i));
    if (!target.ok()) {
      reply_bytes += kBytesPerResult;
      Refuse(call, target.status(), result);
      continue;
    }
    if (target->has_rounds) {
      co_return core::Error(core::kBadRequest,
                            "steps[{}] is for a session with rounds, which would hold up the "
                            "batch; nothing was applied",
                            i);
    }
    IncomingStep step(call.sessions.transfers(), *target, request.steps(i));
    reply_bytes += std::max(kBytesPerResult, step.reply_bytes() + 512);
    if (reply_bytes > kReplyRoom) break;
    const absl::Status added = step.Add(request.steps(i));
    absl::StatusOr<session::Contribution> contribution = added.ok() ? step.Finish() : added;
    if (contribution.ok()) {
      items.push_back({&*target->session, target->uid, *std::move(contribution)});
      accepted.push_back({i, *std::move(target), step.reply_format()});
    } else {
      Refuse(call, contribution.status(), result);
    }
  }
  if (reply_bytes <= kReplyRoom) co_return absl::OkStatus();
  co_return core::Error(core::kOverLimit,
                        "the reply could pass 4 MiB, so nothing was applied; send smaller batches");
}

}  // namespace

Handled Step(const Call& call, const v1::StepRequest& request, v1::StepResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const Target target, co_await FindTarget(call, request));
  IncomingStep step(call.sessions.transfers(), target, request);
  if (step.reply_bytes() > kReplyRoom) {
    co_return core::Error(core::kOverLimit,
                          "the reply would have {} bytes, past the 4 MiB that clients accept, so "
                          "the step was not applied; use StreamSteps",
                          step.reply_bytes());
  }
  GRADUS_CO_RETURN_IF_ERROR(step.Add(request));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::StepResult result,
                             co_await ApplyStep(call, target, step));
  ToProto(result, step.reply_format(), response);
  co_return absl::OkStatus();
}

Handled StreamSteps(const Call& call, Stream& stream) {
  wire::RequestFrame request;
  GRADUS_CO_ASSIGN_OR_RETURN(bool received, co_await stream.Read(request));
  if (!received) co_return absl::OkStatus();
  GRADUS_CO_ASSIGN_OR_RETURN(const Target target, co_await FindTarget(call, request.message));
  while (received) {
    GRADUS_CO_RETURN_IF_ERROR(co_await ServeStep(call, target, request, stream));
    GRADUS_CO_ASSIGN_OR_RETURN(received, co_await stream.Read(request));
  }
  co_return absl::OkStatus();
}

Handled BatchStep(const Call& call, const v1::BatchStepRequest& request,
                  v1::BatchStepResponse& response) {
  constexpr int kMostSteps = 3000;
  if (request.steps_size() > kMostSteps) {
    co_return core::Error(core::kOverLimit, "the batch has {} steps; the limit is {}",
                          request.steps_size(), kMostSteps);
  }
  // Even the smallest step takes about as long as a pass over this many bytes.
  constexpr size_t kBytesPerStep = size_t{32} << 10;
  co_await call.ComputeIfLarge(request.steps_size() * kBytesPerStep);

  std::vector<AcceptedStep> accepted;
  std::vector<session::Batch::Item> items;
  accepted.reserve(request.steps_size());
  items.reserve(request.steps_size());
  GRADUS_CO_RETURN_IF_ERROR(co_await GatherBatch(call, request, response, accepted, items));

  const Metrics::Time began = call.metrics.Now();
  const session::Batch::Results outcomes = co_await session::Batch::Run(items);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    v1::BatchStepResponse::Result& result = *response.mutable_results(accepted[i].index);
    if (outcomes[i].ok()) {
      ToProto(*outcomes[i], accepted[i].reply_format, *result.mutable_step());
      call.metrics.CountStep(outcomes[i]->replayed, began);
    } else {
      Refuse(call, outcomes[i].status(), result);
    }
  }
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
