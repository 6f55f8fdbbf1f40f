#pragma once

#include "gradus/server/rpc/gate.h"
#include "gradus/v1/service.grpc.pb.h"

namespace gradus::rpc {

// Binds gRPC's methods to their handlers.
class OptimizerService final : public v1::OptimizerService::Service {
 public:
  explicit OptimizerService(Gate& gate) : serve_(gate) {
    // StreamSteps takes frames in place of the generated messages.
    const auto* method = v1::StepRequest::descriptor()->file()->pool()->FindMethodByName(
        std::string(v1::OptimizerService::service_full_name()) + ".StreamSteps");
    MarkMethodStreamed(
        method->index(),
        new grpc::internal::BidiStreamingHandler<OptimizerService, wire::RequestFrame,
                                                 wire::ResponseFrame>(
            [](OptimizerService* self, grpc::ServerContext* context, StepStream* stream) {
              return self->serve_(rpc::StreamSteps, context, *stream);
            },
            this));
  }

  grpc::Status CreateSession(grpc::ServerContext* context, const v1::CreateSessionRequest* request,
                             v1::CreateSessionResponse* response) override {
    return serve_(rpc::CreateSession, context, *request, *response);
  }
  grpc::Status StreamCreateSession(grpc::ServerContext* context,
                                   grpc::ServerReader<v1::CreateSessionRequest>* stream,
                                   v1::CreateSessionResponse* response) override {
    return serve_(rpc::StreamCreateSession, context, *stream, *response);
  }
  grpc::Status GetSession(grpc::ServerContext* context, const v1::GetSessionRequest* request,
                          v1::GetSessionResponse* response) override {
    return serve_(rpc::GetSession, context, *request, *response);
  }
  grpc::Status ListSessions(grpc::ServerContext* context, const v1::ListSessionsRequest* request,
                            v1::ListSessionsResponse* response) override {
    return serve_(rpc::ListSessions, context, *request, *response);
  }
  grpc::Status UpdateSession(grpc::ServerContext* context, const v1::UpdateSessionRequest* request,
                             v1::UpdateSessionResponse* response) override {
    return serve_(rpc::UpdateSession, context, *request, *response);
  }
  grpc::Status DeleteSession(grpc::ServerContext* context, const v1::DeleteSessionRequest* request,
                             v1::DeleteSessionResponse* response) override {
    return serve_(rpc::DeleteSession, context, *request, *response);
  }
  grpc::Status Step(grpc::ServerContext* context, const v1::StepRequest* request,
                    v1::StepResponse* response) override {
    return serve_(rpc::Step, context, *request, *response);
  }
  grpc::Status BatchStep(grpc::ServerContext* context, const v1::BatchStepRequest* request,
                         v1::BatchStepResponse* response) override {
    return serve_(rpc::BatchStep, context, *request, *response);
  }
  grpc::Status ReadPoint(grpc::ServerContext* context, const v1::ReadPointRequest* request,
                         grpc::ServerWriter<v1::ReadPointResponse>* stream) override {
    return serve_(rpc::ReadPoint, context, *request, *stream);
  }
  grpc::Status ReadHistory(grpc::ServerContext* context, const v1::ReadHistoryRequest* request,
                           grpc::ServerWriter<v1::ReadHistoryResponse>* stream) override {
    return serve_(rpc::ReadHistory, context, *request, *stream);
  }
  grpc::Status ForkSession(grpc::ServerContext* context, const v1::ForkSessionRequest* request,
                           v1::ForkSessionResponse* response) override {
    return serve_(rpc::ForkSession, context, *request, *response);
  }
  grpc::Status ExportSession(grpc::ServerContext* context, const v1::ExportSessionRequest* request,
                             grpc::ServerWriter<v1::ExportSessionResponse>* stream) override {
    return serve_(rpc::ExportSession, context, *request, *stream);
  }
  grpc::Status ImportSession(grpc::ServerContext* context,
                             grpc::ServerReader<v1::ImportSessionRequest>* stream,
                             v1::ImportSessionResponse* response) override {
    return serve_(rpc::ImportSession, context, *stream, *response);
  }
  grpc::Status DiagnoseSession(grpc::ServerContext* context,
                               const v1::DiagnoseSessionRequest* request,
                               v1::DiagnoseSessionResponse* response) override {
    return serve_(rpc::DiagnoseSession, context, *request, *response);
  }
  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override {
    return serve_(rpc::GetServerInfo, context, *request, *response);
  }

 private:
  Gate& serve_;
};

class AnalysisService final : public v1::AnalysisService::Service {
 public:
  explicit AnalysisService(Gate& gate) : serve_(gate) {}

  grpc::Status AnalyzeMomentum(grpc::ServerContext* context,
                               const v1::AnalyzeMomentumRequest* request,
                               v1::AnalyzeMomentumResponse* response) override {
    return serve_(rpc::AnalyzeMomentum, context, *request, *response);
  }

 private:
  Gate& serve_;
};

}  // namespace gradus::rpc
