#include "gradus/core/elementwise/rows.h"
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

// Fills in all of `response` but the point, which it gives.
absl::StatusOr<core::Vector> Read(const session::Ledger& ledger,
                                  const v1::ReadPointRequest& request,
                                  session::MemoryBudget::Share& held,
                                  v1::ReadPointResponse& response) {
  const core::Run& run = ledger.run();
  ToProto(run.progress(), *response.mutable_progress());
  if (run.progress().running()) {
    response.set_step(ledger.next_step());
    response.set_want(ToProto(run.state().want));
  }
  if (request.has_worker()) {
    GRADUS_RETURN_IF_ERROR(ledger.CheckWorker(request.worker()));
    if (ledger.policy().asynchronous())
      response.set_next_sequence(ledger.receipts().NextSequence(request.worker()));
  }
  const core::Vector point = PointOf(run, request.kind());
  const core::Rows rows(request.rows().indices().begin(), request.rows().indices().end());
  const size_t row_size = run.spec().row_size;
  if (request.has_rows()) {
    if (request.kind() > v1::POINT_KIND_NEXT)
      return core::Error(core::kBadRequest, "rows is set, but bounds are read whole");
    GRADUS_RETURN_IF_ERROR(core::CheckRows(rows, "rows", row_size, run.dimension()));
  }
  const size_t bytes = request.has_rows() ? rows.size() * row_size * core::SizeOf(point.type())
                                          : point.bytes().size();
  if (bytes > kSmallTransfer) GRADUS_RETURN_IF_ERROR(held.Reserve(bytes));
  return request.has_rows() && !point.empty() ? core::Gather(point, rows, row_size) : point;
}

}  // namespace

absl::Status ReadPoint(const Call& call, const v1::ReadPointRequest& request,
                       grpc::ServerWriter<v1::ReadPointResponse>& stream) {
  if (!v1::PointKind_IsValid(request.kind())) {
    return core::Error(core::kBadRequest,
                       "kind is {}; it must be SOLUTION, NEXT, LOWER_BOUND or UPPER_BOUND",
                       static_cast<int>(request.kind()));
  }
  GRADUS_RETURN_IF_ERROR(CheckFormat(request.raw_type(), "raw_type"));
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  v1::ReadPointResponse response;
  session::MemoryBudget::Share held(call.sessions.transfers());
  GRADUS_ASSIGN_OR_RETURN(const core::Vector point,
                          session->View(request.session_uid(), [&](const session::Ledger& ledger) {
                            return Read(ledger, request, held, response);
                          }));
  const bool sent = SendInChunks(point, [&](const core::Vector& chunk, bool more) {
    ToProto(chunk, request.raw_type(), *response.mutable_point());
    response.mutable_point()->set_more(more);
    return stream.Write(std::exchange(response, {}));
  });
  return sent ? absl::OkStatus() : ClientLeft();
}

absl::Status ReadHistory(const Call& call, const v1::ReadHistoryRequest& request,
                         grpc::ServerWriter<v1::ReadHistoryResponse>& stream) {
  GRADUS_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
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
    session->AwaitChange(info.revision);
  }
  return ClientLeft();
}

}  // namespace gradus::rpc
