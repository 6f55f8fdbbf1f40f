// The calls by which workers claim jobs, hold on to them and report.

#include <google/protobuf/util/time_util.h>

#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "gradus/server/session/creation.h"

namespace gradus::rpc {
namespace {

constexpr int kMostReports = 3000;

absl::StatusOr<std::chrono::microseconds> LengthOf(const google::protobuf::Duration& lease) {
  constexpr int64_t kYear = int64_t{365} * 24 * 3600;
  if (lease.seconds() >= 0 && lease.seconds() <= kYear && lease.nanos() >= 0) {
    return std::chrono::seconds(lease.seconds()) +
           std::chrono::ceil<std::chrono::microseconds>(std::chrono::nanoseconds(lease.nanos()));
  }
  return core::Error(core::kBadRequest, "lease is {}s; it must be from 0 to a year",
                     static_cast<double>(lease.seconds()) + lease.nanos() / 1e9);
}

absl::StatusOr<session::Claim> ClaimFrom(const v1::ClaimJobsRequest& request) {
  GRADUS_RETURN_IF_ERROR(session::CheckRequestId(request.lease_id(), "lease_id"));
  session::Claim claim{
      .lease_id = request.lease_id().empty() ? session::NewUid() : request.lease_id(),
      .lease = std::chrono::minutes(10),
      .most = std::clamp<size_t>(request.most(), 1, kMostReports),
      .waits = request.wait(),
      .ignores_leases = request.ignore_leases()};
  if (request.has_lease()) {
    GRADUS_ASSIGN_OR_RETURN(claim.lease, LengthOf(request.lease()));
  }
  if (claim.lease.count() > 0) return claim;
  return core::Error(core::kBadRequest, "lease is 0; it must be longer, or unset");
}

// Gives how many jobs fit in a reply.
async::Task<absl::StatusOr<size_t>> JobsThatFit(session::Session& session, std::string_view uid) {
  constexpr size_t kBytesPerJob = 64;
  constexpr size_t kRoom = kReplyRoom - 8192;
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Session::View state, co_await session.ReadShape(uid));
  const size_t bytes = state->run().dimension() * sizeof(double) + kBytesPerJob;
  if (bytes <= kRoom) co_return kRoom / bytes;
  co_return core::Error(
      core::kOverLimit,
      "a job of {} parameters would pass the 4 MiB that clients accept; use ask and tell",
      state->run().dimension());
}

// The vector that a report has, with its name and what it answers.
struct ReportedVector {
  const v1::Vector& chunk;
  std::string_view name;
  std::optional<core::Want> kind;
};

ReportedVector VectorOf(const v1::JobReport& report) {
  if (report.has_residuals()) return {report.residuals(), "residuals", core::Want::kResiduals};
  if (report.has_jacobian()) return {report.jacobian(), "jacobian", core::Want::kJacobian};
  return {report.gradient(), "gradient",
          report.has_gradient() ? std::optional(core::Want::kGradient) : std::nullopt};
}

// Reads a report whose vector may go on in the stream's later messages.
async::Task<absl::StatusOr<session::JobReport>> ReadReport(const Call& call, Stream& stream,
                                                           const v1::JobReport& report,
                                                           bool is_last) {
  const auto [first, name, kind] = VectorOf(report);
  VectorAssembler chunks(name, core::kMaxDimension, core::kOverLimit);
  GRADUS_CO_RETURN_IF_ERROR(chunks.Add(first));
  while (is_last && chunks.wants_more()) {
    v1::ReportJobsRequest later;
    GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(later));
    if (!received) {
      GRADUS_CO_RETURN_IF_ERROR(co_await stream.CheckClientIsThere());
      break;
    }
    GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(later));
    if (later.reports_size() != 1 || VectorOf(later.reports(0)).kind != kind) {
      co_return core::Error(core::kBadRequest,
                            "{} had `more` set, so this message must carry its next chunk", name);
    }
    GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(chunks.bytes() + later.ByteSizeLong()));
    GRADUS_CO_RETURN_IF_ERROR(chunks.Add(VectorOf(later.reports(0)).chunk));
  }
  session::JobReport made{.step = report.step(), .kind = kind};
  made.evaluation = {.failed = report.failed(), .request = report.number(), .note = report.note()};
  if (report.has_value()) made.evaluation.value = report.value();
  GRADUS_CO_ASSIGN_OR_RETURN(made.evaluation.gradient, chunks.Finish());
  co_return made;
}

}  // namespace

Handled ClaimJobs(const Call& call, const v1::ClaimJobsRequest& request,
                  v1::ClaimJobsResponse& response) {
  GRADUS_CO_ASSIGN_OR_RETURN(session::Claim claim, ClaimFrom(request));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(const size_t fit,
                             co_await JobsThatFit(*session, request.session_uid()));
  claim.most = std::min(claim.most, fit);
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Jobs jobs,
                             co_await session->ClaimJobs(request.session_uid(), claim, call.ended));
  const size_t bytes = jobs.requests.size() * (kReplyRoom / fit);
  GRADUS_CO_RETURN_IF_ERROR(co_await call.Hold(bytes));
  co_await call.ComputeIfLarge(bytes);
  response.set_session_uid(jobs.uid);
  format::ToMessage(jobs.progress, *response.mutable_progress());
  for (const core::Request& asked : jobs.requests) {
    v1::Job& job = *response.add_jobs();
    job.set_step(jobs.progress.steps + 1);
    job.set_number(asked.id);
    job.set_want(ToProto(asked.want));
    ToProto(asked.Where(), request.raw() ? format::ToProto(asked.point.type()) : kValues,
            *job.mutable_point());
  }
  co_return absl::OkStatus();
}

Handled RenewLease(const Call& call, const v1::RenewLeaseRequest& request,
                   v1::RenewLeaseResponse& response) {
  if (request.lease_id().empty())
    co_return core::Error(core::kBadRequest, "lease_id is unset; give that of the claim");
  GRADUS_CO_ASSIGN_OR_RETURN(const auto length, LengthOf(request.lease()));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request.session_id()));
  GRADUS_CO_ASSIGN_OR_RETURN(
      const bool held,
      co_await session->RenewLease(request.session_uid(), request.lease_id(), length));
  response.set_held(held);
  co_return absl::OkStatus();
}

Handled ReportJobs(const Call& call, Stream& stream, v1::ReportJobsResponse& response) {
  const format::OnArena<v1::ReportJobsRequest> request;
  GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(*request));
  if (!received) co_return co_await NoRequest(stream);
  const int count = request->reports_size();
  if (count > kMostReports)
    co_return core::Error(core::kOverLimit, "there are {} reports; the limit is {}", count,
                          kMostReports);
  GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(*request));
  GRADUS_CO_ASSIGN_OR_RETURN(const auto session, call.Find(request->session_id()));
  co_await call.ComputeIfLarge(request->ByteSizeLong());
  std::vector<session::JobReport> reports(count);
  for (int i = 0; i < count; ++i) {
    GRADUS_CO_ASSIGN_OR_RETURN(
        reports[i], co_await ReadReport(call, stream, request->reports(i), i + 1 == count));
  }
  const Metrics::Time began = call.metrics.Now();
  GRADUS_CO_ASSIGN_OR_RETURN(const session::Reported reported,
                             co_await session->ReportJobs(request->session_uid(), reports));
  for (uint32_t i = 0; i < reports.size(); ++i)
    call.metrics.CountStep(i >= reported.counted, began);
  format::ToMessage(reported.progress, *response.mutable_progress());
  response.set_counted(reported.counted);
  co_return absl::OkStatus();
}

}  // namespace gradus::rpc
