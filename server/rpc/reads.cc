#include "gradus/server/rpc/handlers.h"
#include "gradus/server/rpc/replies.h"
#include "gradus/server/rpc/status.h"
#include "gradus/server/rpc/vectors.h"

namespace gradus::rpc {
namespace {

core::Vector PointOf(const core::Run& run, v1::PointKind kind) {
  switch (kind) {
    case v1::POINT_KIND_NEXT:
      return run.progress().running() ? run.Ask().point : core::Vector();
    case v1::POINT_KIND_LOWER_BOUND:
      return run.spec().bounds.lower;
    case v1::POINT_KIND_UPPER_BOUND:
      return run.spec().bounds.upper;
    default:
      return run.Solution();
  }
}

}  // namespace

absl::Status ReadPoint(Call call, const v1::ReadPointRequest& request,
                       grpc::ServerWriter<v1::ReadPointResponse>& stream) {
  if (!v1::PointKind_IsValid(request.kind())) {
    return core::Error(core::kBadRequest,
                       "kind is {}; it must be SOLUTION, NEXT, LOWER_BOUND or UPPER_BOUND",
                       static_cast<int>(request.kind()));
  }
  GRADUS_ASSIGN_OR_RETURN(const WireFormat format, FromProto(request.raw_type(), "raw_type"));
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.sessions.Find(request.session_id()));
  v1::ReadPointResponse response;
  GRADUS_ASSIGN_OR_RETURN(const auto point,
                          session->View(request.session_uid(), [&](const session::Ledger& ledger) {
                            const core::Run& run = ledger.run();
                            ToProto(run.progress(), *response.mutable_progress());
                            if (run.progress().running()) {
                              response.set_step(run.Ask().step);
                              response.set_want(ToProto(run.Ask().want));
                            }
                            return PointOf(run, request.kind());
                          }));
  const bool sent = SendInChunks(point, [&](const core::Vector& chunk, bool more) {
    ToProto(chunk, format, *response.mutable_point());
    response.mutable_point()->set_more(more);
    return stream.Write(std::exchange(response, {}));
  });
  return sent ? absl::OkStatus() : ClientLeft();
}

absl::Status ReadHistory(Call call, const v1::ReadHistoryRequest& request,
                         grpc::ServerWriter<v1::ReadHistoryResponse>& stream) {
  // A blocked handler is not told of cancellation, so it looks this often.
  constexpr std::chrono::milliseconds kPatience(200);
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.sessions.Find(request.session_id()));
  std::string uid;
  uint64_t sent_up_to = request.after_step();
  while (!call.context.IsCancelled()) {
    GRADUS_ASSIGN_OR_RETURN(const auto view, session->View(uid, [&](const session::Ledger& ledger) {
      return std::pair(ledger.Describe(), ledger.history().After(sent_up_to));
    }));
    const auto& [info, entries] = view;
    if (!entries.empty()) {
      v1::ReadHistoryResponse response;
      for (const core::Progress& entry : entries) ToProto(entry, *response.add_entries());
      if (!stream.Write(response)) break;
      sent_up_to = entries.back().steps;
    }
    if (!request.follow() || !info.progress.running()) return absl::OkStatus();
    uid = info.uid;
    session->AwaitChange(info.revision, kPatience);
  }
  return ClientLeft();
}

}  // namespace gradus::rpc
