// One coroutine for each call. Each may begin on a thread that serves the network, so it must move
// to the scheduler's threads before anything that blocks or takes long.
#pragma once

#include <array>

#include "gradus/server/rpc/metrics.h"
#include "gradus/server/rpc/stream.h"
#include "gradus/server/session/session_table.h"
#include "gradus/v1/analysis.pb.h"
#include "gradus/v1/job.pb.h"
#include "gradus/v1/lifecycle.pb.h"
#include "gradus/v1/record.pb.h"
#include "gradus/v1/server_info.pb.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

// What the gate gives to a call that it has let in.
struct Call {
  session::SessionTable& sessions;
  Metrics& metrics;
  // It counts what the call has on its way in or out.
  session::MemoryBudget::Share& held;
  std::atomic<size_t>& open_calls;
  std::string tenant;
  std::stop_token ended;  // A stop is requested when the client has left.

  absl::StatusOr<session::SessionTable::Handle> Find(const std::string& id) const {
    return sessions.Find({tenant, id});
  }
  // Waits until `held` has at least so many bytes, unless they are few.
  async::Task<absl::Status> Hold(size_t bytes) const {
    return held.Reserve(bytes > kSmallTransfer ? bytes : 0, /*may_wait=*/true, ended);
  }
  async::ThreadPool::Hop ComputeIfLarge(size_t bytes) const {
    return sessions.scheduler().ComputeIfLarge(bytes);
  }
};

// Counts a refusal, and gives it as a client may see it.
absl::Status Refusal(const absl::Status& status, Metrics& metrics);

using Handled = async::Task<absl::Status>;

// The error for a call whose stream has ended before its request.
inline Handled NoRequest(Stream& stream) {
  GRADUS_CO_RETURN_IF_ERROR(co_await stream.CheckClientIsThere());
  co_return core::Error(core::kBadRequest, "the call has no request");
}

inline constexpr std::array<std::string_view, 2> kServiceNames{"gradus.v1.OptimizerService",
                                                               "gradus.v1.AnalysisService"};

// lifecycle.cc
Handled CreateSession(const Call& call, v1::CreateSessionRequest& request,
                      v1::CreateSessionResponse& response);
Handled StreamCreateSession(const Call& call, Stream& stream, v1::CreateSessionResponse& response);
Handled GetSession(const Call& call, const v1::GetSessionRequest& request,
                   v1::GetSessionResponse& response);
Handled ListSessions(const Call& call, const v1::ListSessionsRequest& request,
                     v1::ListSessionsResponse& response);
Handled UpdateSession(const Call& call, v1::UpdateSessionRequest& request,
                      v1::UpdateSessionResponse& response);
Handled StreamUpdateSession(const Call& call, Stream& stream, v1::UpdateSessionResponse& response);
Handled DeleteSession(const Call& call, const v1::DeleteSessionRequest& request,
                      v1::DeleteSessionResponse& response);
Handled ForkSession(const Call& call, v1::ForkSessionRequest& request,
                    v1::ForkSessionResponse& response);
Handled StreamForkSession(const Call& call, Stream& stream, v1::ForkSessionResponse& response);

// exports.cc
Handled ExportSession(const Call& call, const v1::ExportSessionRequest& request, Stream& stream);
Handled ImportSession(const Call& call, Stream& stream, v1::ImportSessionResponse& response);

// steps.cc
Handled Step(const Call& call, Stream& stream);
Handled StreamSteps(const Call& call, Stream& stream);
Handled BatchStep(const Call& call, const v1::BatchStepRequest& request,
                  v1::BatchStepResponse& response);

// jobs.cc
Handled ClaimJobs(const Call& call, const v1::ClaimJobsRequest& request,
                  v1::ClaimJobsResponse& response);
Handled RenewLease(const Call& call, const v1::RenewLeaseRequest& request,
                   v1::RenewLeaseResponse& response);
Handled ReportJobs(const Call& call, Stream& stream, v1::ReportJobsResponse& response);

// record.cc
Handled ReadEvaluations(const Call& call, const v1::ReadEvaluationsRequest& request,
                        Stream& stream);
Handled RewindSession(const Call& call, const v1::RewindSessionRequest& request,
                      v1::RewindSessionResponse& response);
// Holds the memory that replaying the session's past takes, and then gives that.
async::Task<absl::StatusOr<session::Timeline>> ReadTimeline(const Call& call,
                                                            session::Session& session,
                                                            std::string_view uid);

// reads.cc
Handled ReadPoint(const Call& call, const v1::ReadPointRequest& request, Stream& stream);
Handled ReadHistory(const Call& call, const v1::ReadHistoryRequest& request, Stream& stream);

// analysis.cc
Handled AnalyzeMomentum(const Call& call, const v1::AnalyzeMomentumRequest& request,
                        v1::AnalyzeMomentumResponse& response);
Handled DiagnoseSession(const Call& call, const v1::DiagnoseSessionRequest& request,
                        v1::DiagnoseSessionResponse& response);

// discovery.cc
Handled GetServerInfo(const Call& call, const v1::GetServerInfoRequest& request,
                      v1::GetServerInfoResponse& response);
// Server reflection, v1 and v1alpha. gRPC's own cannot be put behind the gate, and has only
// v1alpha.
Handled Reflect(const Call& call, Stream& stream);

}  // namespace gradus::rpc
