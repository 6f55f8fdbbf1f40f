// One function for each call. The service passes calls here and turns the result into a status.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "gradus/proto/frame.h"
#include "gradus/server/rpc/metrics.h"
#include "gradus/server/session/session_table.h"
#include "gradus/v1/analysis.pb.h"
#include "gradus/v1/lifecycle.pb.h"
#include "gradus/v1/server_info.pb.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

struct Call {
  session::SessionTable& sessions;
  Metrics& metrics;
  grpc::ServerContext& context;
  std::string tenant;

  absl::StatusOr<session::SessionTable::Handle> Find(const std::string& id) const {
    return sessions.Find({tenant, id});
  }
};

// A call may hold this much without asking the budget for transfers. The limit on calls bounds it.
inline constexpr size_t kSmallTransfer = size_t{256} << 10;

using StepStream = grpc::ServerReaderWriter<wire::ResponseFrame, wire::RequestFrame>;

// lifecycle.cc
absl::Status CreateSession(const Call& call, const v1::CreateSessionRequest& request,
                           v1::CreateSessionResponse& response);
absl::Status StreamCreateSession(const Call& call,
                                 grpc::ServerReader<v1::CreateSessionRequest>& stream,
                                 v1::CreateSessionResponse& response);
absl::Status GetSession(const Call& call, const v1::GetSessionRequest& request,
                        v1::GetSessionResponse& response);
absl::Status ListSessions(const Call& call, const v1::ListSessionsRequest& request,
                          v1::ListSessionsResponse& response);
absl::Status UpdateSession(const Call& call, const v1::UpdateSessionRequest& request,
                           v1::UpdateSessionResponse& response);
absl::Status DeleteSession(const Call& call, const v1::DeleteSessionRequest& request,
                           v1::DeleteSessionResponse& response);

// steps.cc
absl::Status Step(const Call& call, const v1::StepRequest& request, v1::StepResponse& response);
absl::Status StreamSteps(const Call& call, StepStream& stream);

// batch.cc
absl::Status BatchStep(const Call& call, const v1::BatchStepRequest& request,
                       v1::BatchStepResponse& response);

// reads.cc
absl::Status ReadPoint(const Call& call, const v1::ReadPointRequest& request,
                       grpc::ServerWriter<v1::ReadPointResponse>& stream);
absl::Status ReadHistory(const Call& call, const v1::ReadHistoryRequest& request,
                         grpc::ServerWriter<v1::ReadHistoryResponse>& stream);

// server_info.cc
absl::Status GetServerInfo(const Call& call, const v1::GetServerInfoRequest& request,
                           v1::GetServerInfoResponse& response);

// analysis.cc
absl::Status AnalyzeMomentum(const Call& call, const v1::AnalyzeMomentumRequest& request,
                             v1::AnalyzeMomentumResponse& response);
absl::Status DiagnoseSession(const Call& call, const v1::DiagnoseSessionRequest& request,
                             v1::DiagnoseSessionResponse& response);

// copies.cc
absl::Status ForkSession(const Call& call, const v1::ForkSessionRequest& request,
                         v1::ForkSessionResponse& response);
absl::Status ExportSession(const Call& call, const v1::ExportSessionRequest& request,
                           grpc::ServerWriter<v1::ExportSessionResponse>& stream);
absl::Status ImportSession(const Call& call, grpc::ServerReader<v1::ImportSessionRequest>& stream,
                           v1::ImportSessionResponse& response);

}  // namespace gradus::rpc
