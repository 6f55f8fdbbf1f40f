// One function for each call. The service passes calls here and turns the result into a status.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "gradus/server/session/session_table.h"
#include "gradus/v1/analysis.pb.h"
#include "gradus/v1/lifecycle.pb.h"
#include "gradus/v1/server_info.pb.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

struct Call {
  session::SessionTable& sessions;
  grpc::ServerContext& context;
};

// lifecycle.cc
absl::Status CreateSession(Call call, const v1::CreateSessionRequest& request,
                           v1::CreateSessionResponse& response);
absl::Status StreamCreateSession(Call call, grpc::ServerReader<v1::CreateSessionRequest>& stream,
                                 v1::CreateSessionResponse& response);
absl::Status GetSession(Call call, const v1::GetSessionRequest& request,
                        v1::GetSessionResponse& response);
absl::Status ListSessions(Call call, const v1::ListSessionsRequest& request,
                          v1::ListSessionsResponse& response);
absl::Status UpdateSession(Call call, const v1::UpdateSessionRequest& request,
                           v1::UpdateSessionResponse& response);
absl::Status DeleteSession(Call call, const v1::DeleteSessionRequest& request,
                           v1::DeleteSessionResponse& response);

// steps.cc
absl::Status Step(Call call, const v1::StepRequest& request, v1::StepResponse& response);
absl::Status StreamSteps(Call call,
                         grpc::ServerReaderWriter<v1::StepResponse, v1::StepRequest>& stream);

// reads.cc
absl::Status ReadPoint(Call call, const v1::ReadPointRequest& request,
                       grpc::ServerWriter<v1::ReadPointResponse>& stream);
absl::Status ReadHistory(Call call, const v1::ReadHistoryRequest& request,
                         grpc::ServerWriter<v1::ReadHistoryResponse>& stream);

// server_info.cc
absl::Status GetServerInfo(Call call, const v1::GetServerInfoRequest& request,
                           v1::GetServerInfoResponse& response);

// analysis.cc
absl::Status AnalyzeMomentum(Call call, const v1::AnalyzeMomentumRequest& request,
                             v1::AnalyzeMomentumResponse& response);
absl::Status DiagnoseSession(Call call, const v1::DiagnoseSessionRequest& request,
                             v1::DiagnoseSessionResponse& response);

// copies.cc
absl::Status ForkSession(Call call, const v1::ForkSessionRequest& request,
                         v1::ForkSessionResponse& response);
absl::Status ExportSession(Call call, const v1::ExportSessionRequest& request,
                           grpc::ServerWriter<v1::ExportSessionResponse>& stream);
absl::Status ImportSession(Call call, grpc::ServerReader<v1::ImportSessionRequest>& stream,
                           v1::ImportSessionResponse& response);

}  // namespace gradus::rpc
