#include "gradus/server/rpc/incoming_step.h"
#include "gradus/server/rpc/status.h"

namespace gradus::rpc {
namespace {

// A step of a batch that has passed the checks on its own message.
struct Entrant {
  int index;
  Target target;  // Keeps the session alive.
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

}  // namespace

absl::Status BatchStep(const Call& call, const v1::BatchStepRequest& request,
                       v1::BatchStepResponse& response) {
  constexpr size_t kBytesPerResult = kLongestMessage + 128;  // Any step could end in an error.
  constexpr int kMostSteps = 3000;
  if (request.steps_size() > kMostSteps) {
    return core::Error(core::kOverLimit, "the batch has {} steps; the limit is {}",
                       request.steps_size(), kMostSteps);
  }
  std::vector<Entrant> entrants;
  std::vector<session::Session::BatchItem> items;
  entrants.reserve(request.steps_size());
  items.reserve(request.steps_size());
  size_t reply_bytes = 0;
  for (int i = 0; i < request.steps_size(); ++i) {
    v1::BatchStepResponse::Result& result = *response.add_results();
    absl::StatusOr<Target> target = FindTarget(call, request.steps(i));
    if (!target.ok()) {
      reply_bytes += kBytesPerResult;
      Refuse(call, target.status(), result);
      continue;
    }
    if (target->has_rounds) {
      return core::Error(core::kBadRequest,
                         "steps[{}] is for a session with rounds, which would hold up the batch; "
                         "nothing was applied",
                         i);
    }
    IncomingStep step(call, *target, request.steps(i));
    reply_bytes += std::max(kBytesPerResult, step.reply_bytes() + 512);
    if (reply_bytes > kReplyRoom) break;
    const absl::Status added = step.Add(request.steps(i));
    absl::StatusOr<session::Contribution> contribution = added.ok() ? step.Finish() : added;
    if (contribution.ok()) {
      items.push_back({target->session.get(), target->uid, *std::move(contribution)});
      entrants.push_back({i, *std::move(target), step.reply_format()});
    } else {
      Refuse(call, contribution.status(), result);
    }
  }
  if (reply_bytes > kReplyRoom) {
    return core::Error(core::kOverLimit,
                       "the reply could pass 4 MiB, so nothing was applied; send smaller batches");
  }

  const Metrics::Time began = call.metrics.Now();
  const auto outcomes = session::Session::StepAll(items);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    v1::BatchStepResponse::Result& result = *response.mutable_results(entrants[i].index);
    if (outcomes[i].ok()) {
      ToProto(*outcomes[i], entrants[i].reply_format, *result.mutable_step());
      call.metrics.CountStep(outcomes[i]->replayed, began);
    } else {
      Refuse(call, outcomes[i].status(), result);
    }
  }
  return absl::OkStatus();
}

}  // namespace gradus::rpc
