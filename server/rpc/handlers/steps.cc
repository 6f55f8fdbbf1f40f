// The three calls that step a session: one step, a stream of them, and a batch.
#include <absl/cleanup/cleanup.h>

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
                             co_await session->ReadShape(request.session_uid()));
  const core::Spec& spec = state->run().spec();
  // Nothing may fail once the handle has moved, since it must outlive the view.
  std::string id = state->id();
  std::string uid = state->uid();
  co_return Target{std::move(session),          std::move(id), std::move(uid),
                   state->run().dimension(),    spec.row_size, spec.data_type,
                   state->policy().has_rounds()};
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

// Gathers one step and applies it. `request` holds the step's first message.
async::Task<absl::StatusOr<session::StepResult>> ApplyStep(const Call& call, const Target& target,
                                                           IncomingStep& step,
                                                           wire::RequestFrame& request,
                                                           Stream& stream) {
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(step.bytes_needed()));
  for (bool received = true; received;) {
    GRADUS_CO_RETURN_IF_ERROR(step.Add(request.message, request.Raw(request.message.gradient())));
    if (!step.wants_more()) break;
    GRADUS_CO_ASSIGN_OR_RETURN(received, co_await stream.Read(request));
  }
  if (step.wants_more() && call.ended.stop_requested()) co_return ClientLeft();
  if (call.held.bytes() > 0) {
    request.Release();
    call.held.Set(std::min(call.held.bytes(), step.bytes_needed()));
  }

  co_await call.ComputeIfLarge(step.bytes_to_convert());
  GRADUS_CO_ASSIGN_OR_RETURN(session::Contribution contribution, step.Finish());
  const Metrics::Time began = call.metrics.Now();
  absl::StatusOr<session::StepResult> result =
      co_await target.session->Step(target.uid, std::move(contribution), call.ended, &call.held);
  if (!result.ok()) co_return result;
  call.metrics.CountStep(result->replayed, began);
  if (target.has_rounds) {
    GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(result->next.point.bytes().size()));
  }
  co_await call.ComputeIfLarge(step.bytes_to_round());
  co_return result;
}

Handled ServeStep(const Call& call, const Target& target, wire::RequestFrame& request,
                  Stream& stream) {
  IncomingStep step(target, request.message);
  GRADUS_CO_ASSIGN_OR_RETURN(const session::StepResult result,
                             co_await ApplyStep(call, target, step, request, stream));
  wire::ResponseFrame reply;
  const std::optional<core::Vector> point =
      ToProtoWithoutPoint(result, step.reply_format(), reply.message);
  if (!point) co_return co_await stream.Write(reply);
  for (Chunks chunks(*point); chunks.more(); reply.message.Clear()) {
    PutChunk(chunks.Next(), step.reply_format(), reply);
    reply.message.mutable_next()->mutable_point()->set_more(chunks.more());
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(reply));
  }
  co_return absl::OkStatus();
}

// Waits for the first message of the next step. A client that reopens its stream whenever it must
// says so, and its stream then counts for nothing while it is idle, and is soon closed.
async::Task<absl::StatusOr<bool>> ReadNextStep(const Call& call, bool client_reopens,
                                               wire::RequestFrame& request, Stream& stream) {
  call.held.Set(0);
  if (!client_reopens) co_return co_await stream.Read(request);
  constexpr std::chrono::seconds kLongestIdle{1};
  stream.SetIdleTimeout(kLongestIdle);
  --call.open_calls;
  const absl::Cleanup count_again = [&] { ++call.open_calls; };
  co_return co_await stream.Read(request);
}

// A step of a batch that has passed the checks on its own message.
struct AcceptedStep {
  int index;
  Target target;  // It keeps the session alive.
  WireFormat reply_format;
};

void Refuse(const Call& call, const absl::Status& cause, v1::BatchStepResponse::Result& result) {
  const absl::Status status = Refusal(cause, call.metrics);
  v1::BatchStepResponse::Error& error =
      format::Choose(result, &v1::BatchStepResponse::Result::set_allocated_error);
  error.set_code(static_cast<int>(status.code()));
  error.set_message(ShortMessage(status));
  error.set_reason(core::ReasonName(status));
  error.set_expected_step(session::ExpectedStep(status).value_or(0));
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
    IncomingStep step(*target, request.steps(i));
    reply_bytes += std::max(kBytesPerResult, step.reply_bytes() + 512);
    if (reply_bytes > kReplyRoom) break;
    absl::Status added = co_await call.Hold(std::max(step.bytes_needed(), reply_bytes));
    if (added.ok()) added = step.Add(request.steps(i));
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

Handled Step(const Call& call, Stream& stream) {
  wire::RequestFrame request;
  GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(request));
  if (!received) co_return co_await NoRequest(stream);
  GRADUS_CO_ASSIGN_OR_RETURN(const Target target, co_await FindTarget(call, request.message));
  IncomingStep step(target, request.message);
  if (step.reply_bytes() > kReplyRoom) {
    co_return core::Error(core::kOverLimit,
                          "the reply would have {} bytes, past the 4 MiB that clients accept, so "
                          "the step was not applied; use StreamSteps",
                          step.reply_bytes());
  }
  GRADUS_CO_ASSIGN_OR_RETURN(const session::StepResult result,
                             co_await ApplyStep(call, target, step, request, stream));
  wire::ResponseFrame reply;
  if (const auto point = ToProtoWithoutPoint(result, step.reply_format(), reply.message))
    PutChunk(*point, step.reply_format(), reply);
  co_return stream.WriteLast(reply);
}

Handled StreamSteps(const Call& call, Stream& stream) {
  wire::RequestFrame request;
  GRADUS_CO_ASSIGN_OR_RETURN(bool received, co_await stream.Read(request));
  if (!received) co_return absl::OkStatus();
  GRADUS_CO_ASSIGN_OR_RETURN(const Target target, co_await FindTarget(call, request.message));
  const bool client_reopens = stream.Header("gradus-reopens").has_value();
  while (received) {
    GRADUS_CO_RETURN_IF_ERROR(co_await ServeStep(call, target, request, stream));
    GRADUS_CO_ASSIGN_OR_RETURN(received,
                               co_await ReadNextStep(call, client_reopens, request, stream));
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
      v1::StepResponse& reply =
          format::Choose(result, &v1::BatchStepResponse::Result::set_allocated_step);
      if (const auto point = ToProtoWithoutPoint(*outcomes[i], accepted[i].reply_format, reply))
        ToProto(*point, accepted[i].reply_format, *reply.mutable_next()->mutable_point());
      call.metrics.CountStep(outcomes[i]->replayed, began);
    } else {
      Refuse(call, outcomes[i].status(), result);
    }
  }
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
