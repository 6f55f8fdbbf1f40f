#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/replies.h"
#include "gradus/server/rpc/specs.h"
#include "gradus/server/rpc/status.h"
#include "gradus/server/rpc/vectors.h"

namespace gradus::rpc {
namespace {

using StepStream = grpc::ServerReaderWriter<v1::StepResponse, v1::StepRequest>;

// The session that a call steps, with what cannot change while it has this uid.
struct Target {
  session::SessionTable::Handle session;
  std::string id;
  std::string uid;
  size_t dimension = 0;
  core::DataType type = core::DataType::kFloat64;
};

absl::StatusOr<Target> FindTarget(Call call, const v1::StepRequest& request) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.sessions.Find(request.session_id()));
  return session->View(request.session_uid(), [&](const session::Ledger& ledger) {
    return Target{session, request.session_id(), ledger.uid(), ledger.run().dimension(),
                  ledger.run().spec().data_type};
  });
}

// One step, from its first message to its result.
class IncomingStep {
 public:
  explicit IncomingStep(const Target& target)
      : target_(target), gradient_("gradient", target.dimension, core::kWrongLength) {
    gradient_.ExpectAll();
  }

  absl::Status Begin(const v1::StepRequest& request) {
    step_ = request.step();
    evaluation_.failed = request.failed();
    if (request.has_value()) evaluation_.value = request.value();
    if (request.has_learning_rate()) evaluation_.learning_rate = request.learning_rate();
    GRADUS_RETURN_IF_ERROR(Take(request));
    GRADUS_ASSIGN_OR_RETURN(reply_format_, FromProto(request.point_type(), "point_type"));
    if (!reply_format_ && gradient_.format()) reply_format_ = target_.type;
    return absl::OkStatus();
  }

  absl::Status Continue(const v1::StepRequest& request) {
    if (!request.has_gradient() || (request.step() != 0 && request.step() != step_) ||
        request.has_value() || request.failed() || request.has_learning_rate() ||
        request.point_type() != v1::DATA_TYPE_UNSPECIFIED) {
      return core::Error(core::kBadRequest,
                         "the gradient of step {} had `more` set, so this message must carry its "
                         "next chunk and nothing else",
                         step_);
    }
    return Take(request);
  }

  bool wants_more() const { return gradient_.wants_more(); }
  WireFormat reply_format() const { return reply_format_; }

  // Fills in all of `response` but the point, which it returns.
  absl::StatusOr<core::Vector> Apply(v1::StepResponse& response) {
    GRADUS_ASSIGN_OR_RETURN(evaluation_.gradient, gradient_.Finish());
    GRADUS_ASSIGN_OR_RETURN(session::StepResult result,
                            target_.session->Step(target_.uid, step_, std::move(evaluation_)));
    ToProto(result.progress, *response.mutable_progress());
    response.set_replayed(result.replayed);
    if (!result.progress.running()) return core::Vector();
    response.mutable_next()->set_step(result.next.step);
    response.mutable_next()->set_want(ToProto(result.next.want));
    return std::move(result.next.point);
  }

 private:
  absl::Status Take(const v1::StepRequest& request) {
    GRADUS_RETURN_IF_ERROR(CheckKnownFields(request));
    if (!request.session_id().empty() && request.session_id() != target_.id) {
      return core::Error(core::kBadRequest, "session_id is {}, but this stream is for {}",
                         core::Quote(request.session_id()), core::Quote(target_.id));
    }
    if (!request.session_uid().empty() && request.session_uid() != target_.uid) {
      return core::Error(session::kOtherSession, "session_uid is {}, but this stream is for {}",
                         core::Quote(request.session_uid()), core::Quote(target_.uid));
    }
    return gradient_.Add(request.gradient());
  }

  const Target& target_;
  uint64_t step_ = 0;
  core::Evaluation evaluation_;
  VectorAssembler gradient_;
  WireFormat reply_format_;
};

// `request` holds the step's first message.
absl::Status ServeStep(Call call, const Target& target, v1::StepRequest& request,
                       StepStream& stream) {
  IncomingStep step(target);
  GRADUS_RETURN_IF_ERROR(step.Begin(request));
  while (step.wants_more() && stream.Read(&request)) GRADUS_RETURN_IF_ERROR(step.Continue(request));
  if (step.wants_more() && call.context.IsCancelled()) return ClientLeft();

  v1::StepResponse response;
  GRADUS_ASSIGN_OR_RETURN(const core::Vector point, step.Apply(response));
  const bool sent = SendInChunks(point, [&](const core::Vector& chunk, bool more) {
    if (!chunk.empty()) {
      ToProto(chunk, step.reply_format(), *response.mutable_next()->mutable_point());
      response.mutable_next()->mutable_point()->set_more(more);
    }
    const bool written = stream.Write(response);
    response.Clear();
    return written;
  });
  return sent ? absl::OkStatus() : ClientLeft();
}

}  // namespace

absl::Status Step(Call call, const v1::StepRequest& request, v1::StepResponse& response) {
  GRADUS_ASSIGN_OR_RETURN(const Target target, FindTarget(call, request));
  IncomingStep step(target);
  GRADUS_RETURN_IF_ERROR(step.Begin(request));
  if (!FitsInOneMessage(target.dimension, step.reply_format())) {
    return core::Error(core::kOverLimit,
                       "a reply with {} parameters would pass 4 MiB, so the step was not applied; "
                       "use StreamSteps",
                       target.dimension);
  }
  GRADUS_ASSIGN_OR_RETURN(const core::Vector point, step.Apply(response));
  if (!point.empty())
    ToProto(point, step.reply_format(), *response.mutable_next()->mutable_point());
  return absl::OkStatus();
}

absl::Status StreamSteps(Call call, StepStream& stream) {
  v1::StepRequest request;
  if (!stream.Read(&request)) return absl::OkStatus();
  GRADUS_ASSIGN_OR_RETURN(const Target target, FindTarget(call, request));
  do {
    GRADUS_RETURN_IF_ERROR(ServeStep(call, target, request, stream));
  } while (stream.Read(&request));
  return absl::OkStatus();
}

}  // namespace gradus::rpc
