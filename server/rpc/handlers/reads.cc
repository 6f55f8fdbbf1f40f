// The calls that read a session's vectors and its history.
#include "gradus/core/elementwise/rows.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"

namespace gradus::rpc {
namespace {

core::Vector PointOf(const core::Run& run, v1::PointKind kind) {
  const auto* fit = std::get_if<core::FitState>(&run.state().method);
  switch (kind) {
    case v1::POINT_KIND_NEXT:
      return run.progress().running() ? run.Ask().requests.front().Where() : core::Vector();
    case v1::POINT_KIND_LOWER_BOUND:
      return run.spec().bounds.lower;
    case v1::POINT_KIND_UPPER_BOUND:
      return run.spec().bounds.upper;
    case v1::POINT_KIND_SCALES:
      return run.spec().scales;
    case v1::POINT_KIND_GRADIENT:
      return run.Derive(core::Derived::kGradient);
    case v1::POINT_KIND_RESIDUALS:
      return fit != nullptr ? fit->iterate.residuals : core::Vector();
    case v1::POINT_KIND_JACOBIAN:
      return fit != nullptr ? fit->jacobian : core::Vector();
    case v1::POINT_KIND_COVARIANCE:
      return run.Derive(core::Derived::kCovariance);
    case v1::POINT_KIND_STANDARD_ERRORS:
      return run.Derive(core::Derived::kStandardErrors);
    case v1::POINT_KIND_CORRELATIONS:
      return run.Derive(core::Derived::kCorrelations);
    default:
      return run.Solution();
  }
}

std::optional<core::Rows> RowsOf(const v1::ReadPointRequest& request) {
  if (!request.has_rows()) return std::nullopt;
  return core::Rows(request.rows().indices().begin(), request.rows().indices().end());
}

// Checks the request, and gives the most memory that its answer takes.
async::Task<absl::StatusOr<size_t>> BytesToRead(session::Session& session,
                                                const v1::ReadPointRequest& request) {
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state,
                             co_await session.ReadShape(request.session_uid()));
  const core::Run& run = state->run();
  const bool is_setting = request.kind() > v1::POINT_KIND_NEXT;
  const size_t width = is_setting ? sizeof(double) : core::SizeOf(run.spec().data_type);
  const std::optional<core::Rows> rows = RowsOf(request);
  if (!rows && request.kind() >= v1::POINT_KIND_COVARIANCE)
    co_return run.info().capabilities.needs_residuals ? run.dimension() * run.dimension() * width
                                                      : 0;
  if (!rows) co_return (is_setting ? PointOf(run, request.kind()).size() : run.dimension()) * width;
  if (is_setting)
    co_return core::Error(core::kBadRequest,
                          "rows is set, but only the solution and the query have rows");
  GRADUS_CO_RETURN_IF_ERROR(core::CheckRows(*rows, "rows", run.spec().row_size, run.dimension()));
  co_return rows->size() * run.spec().row_size* width;
}

// Fills in all of `response` but the point, which it gives.
async::Task<absl::StatusOr<session::ShownPoint>> ReadVector(const Call& call,
                                                            const v1::ReadPointRequest& request,
                                                            v1::ReadPointResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  // The wait for memory must not hold up the session's other calls, which may be what frees it.
  GRADUS_CO_ASSIGN_OR_RETURN(const size_t bytes, co_await BytesToRead(*session, request));
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(bytes));
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state,
                             co_await session->Read(request.session_uid()));
  const core::Run& run = state->run();
  format::ToMessage(run.progress(), *response.mutable_progress());
  if (run.progress().running()) {
    response.set_step(state->next_step());
    response.set_want(ToProto(run.Ask().requests.front().want));
  }
  if (request.has_worker()) {
    GRADUS_CO_RETURN_IF_ERROR(state->CheckWorker(request.worker()));
    if (state->policy().asynchronous() != nullptr)
      response.set_next_sequence(state->retry_window().NextSequence(request.worker()));
  }

  const std::optional<core::Rows> rows = RowsOf(request);
  // The id may have been used again during the wait.
  if (rows)
    GRADUS_CO_RETURN_IF_ERROR(core::CheckRows(*rows, "rows", run.spec().row_size, run.dimension()));
  const size_t work = request.kind() >= v1::POINT_KIND_COVARIANCE ? run.peak_bytes() : bytes;
  co_await call.ComputeIfLarge(work);
  const core::Vector point = PointOf(run, request.kind());
  if (request.kind() > v1::POINT_KIND_NEXT) co_return session::ShownPoint{point};
  co_return state->Show(point, rows, /*is_query=*/request.kind() == v1::POINT_KIND_NEXT);
}

// What a reader of the history has seen.
struct HistoryCursor {
  uint64_t step = 0;
  std::string uid;
  uint64_t revision = 0;
  bool running = false;
};

Handled ReadNewEntries(session::Session& session, HistoryCursor& cursor,
                       v1::ReadHistoryResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session.Read(cursor.uid));
  for (const core::Progress& entry : state->history().After(cursor.step)) {
    format::ToMessage(entry, *response.add_entries());
    cursor.step = entry.steps;
  }
  cursor.uid = state->uid();
  cursor.revision = state->revision();
  cursor.running = state->run().progress().running();
  co_return absl::OkStatus();
}

}  // namespace

Handled ReadPoint(const Call& call, const v1::ReadPointRequest& request, Stream& stream) {
  if (!v1::PointKind_IsValid(request.kind())) {
    co_return core::Error(core::kBadRequest,
                          "kind is {}; it must be a PointKind, such as SOLUTION or NEXT",
                          static_cast<int>(request.kind()));
  }
  GRADUS_CO_RETURN_IF_ERROR(CheckFormat(request.raw_type(), "raw_type"));
  v1::ReadPointResponse response;
  GRADUS_CO_ASSIGN_OR_RETURN(const session::ShownPoint shown,
                             co_await ReadVector(call, request, response));
  GRADUS_CO_ASSIGN_OR_RETURN(const core::Vector point, RoundForWire(shown, request.raw_type()));
  for (Chunks chunks(point); chunks.more(); response.Clear()) {
    ToProto(chunks.Next(), request.raw_type(), *response.mutable_point());
    response.mutable_point()->set_more(chunks.more());
    GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(response));
  }
  co_return absl::OkStatus();
}

Handled ReadHistory(const Call& call, const v1::ReadHistoryRequest& request, Stream& stream) {
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  HistoryCursor cursor{.step = request.after_step(), .uid = request.session_uid()};
  while (!call.ended.stop_requested()) {
    v1::ReadHistoryResponse response;
    GRADUS_CO_RETURN_IF_ERROR(co_await ReadNewEntries(*session, cursor, response));
    if (!response.entries().empty()) {
      GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(response));
    }
    if (!request.follow() || !cursor.running) co_return absl::OkStatus();
    GRADUS_CO_RETURN_IF_ERROR(
        co_await session->AwaitChange(cursor.uid, cursor.revision, call.ended));
  }
  co_return ClientLeft();
}

}  // namespace gradus::rpc
