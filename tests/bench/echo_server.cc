// A bare gRPC server on Gradus's API that answers each gradient with itself. It is the ceiling for
// small steps, and a server that answers wrongly for `gradus load --verify` to catch.

#include <absl/synchronization/mutex.h>
#include <grpcpp/grpcpp.h>

#include <cstdio>

#include "gradus/v1/service.grpc.pb.h"

namespace gradus::v1 {
namespace {

class Echo final : public OptimizerService::Service {
  grpc::Status StreamCreateSession(grpc::ServerContext* /*context*/,
                                   grpc::ServerReader<CreateSessionRequest>* stream,
                                   CreateSessionResponse* response) override {
    CreateSessionRequest request;
    stream->Read(&request);
    response->mutable_session()->set_id(request.session_id());
    response->mutable_session()->set_dimension(request.dimension());
    return grpc::Status::OK;
  }

  grpc::Status ReadPoint(grpc::ServerContext* /*context*/, const ReadPointRequest* /*request*/,
                         grpc::ServerWriter<ReadPointResponse>* stream) override {
    ReadPointResponse response;
    response.mutable_progress()->set_state(SESSION_STATE_RUNNING);
    stream->Write(response);
    return grpc::Status::OK;
  }

  grpc::Status StreamSteps(grpc::ServerContext* /*context*/,
                           grpc::ServerReaderWriter<StepResponse, StepRequest>* stream) override {
    StepResponse response;
    response.mutable_progress()->set_state(SESSION_STATE_RUNNING);
    for (StepRequest request; stream->Read(&request);) {
      response.mutable_progress()->set_steps(request.step());
      response.mutable_next()->mutable_point()->Swap(request.mutable_gradient());
      stream->Write(response);
    }
    return grpc::Status::OK;
  }

  grpc::Status DeleteSession(grpc::ServerContext* /*context*/,
                             const DeleteSessionRequest* /*request*/,
                             DeleteSessionResponse* /*response*/) override {
    return grpc::Status::OK;
  }
};

}  // namespace
}  // namespace gradus::v1

// Prints its address, and serves until its input ends.
int main() {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);  // As in the real server.
  gradus::v1::Echo echo;
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
      .RegisterService(&echo);
  const auto server = builder.BuildAndStart();
  std::printf("127.0.0.1:%d\n", port);
  std::fflush(stdout);
  std::getchar();
  server->Shutdown(std::chrono::system_clock::now());
}
