#include "gradus/server/rpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <spdlog/spdlog.h>

#include "gradus/server/rpc/replies.h"
#include "gradus/server/rpc/service.h"

namespace gradus::rpc {
namespace {

void ConfigureTransport(grpc::ServerBuilder& builder) {
  // Or two servers would share a port, each with half the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // The size limit is not applied while a message is inflated.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // A stream may be silent for the hours that an evaluation takes. Clients may ping every 10 s, and
  // the server's own pings free the streams of machines that have vanished.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 300'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
}

class GrpcServer final : public Server {
 public:
  GrpcServer(Address address, session::SessionTable& sessions)
      : address_(std::move(address)), gate_(sessions), optimizer_(gate_), analysis_(gate_) {
    grpc::ServerBuilder builder;
    ConfigureTransport(builder);
    int port = 0;
    builder.AddListeningPort(address_.ToString(), grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&optimizer_);
    builder.RegisterService(&analysis_);
    server_ = builder.BuildAndStart();
    if (address_.port && server_) address_.port = port;
    for (const char* name :
         {v1::OptimizerService::service_full_name(), v1::AnalysisService::service_full_name()}) {
      if (server_) server_->GetHealthCheckService()->SetServingStatus(name, true);
    }
  }

  ~GrpcServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    // Idle streams never end by themselves. Cutting one is safe: its client sends the step again.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  }

  bool started() const { return server_ != nullptr; }
  std::string address() const override { return address_.ToString(); }

 private:
  Address address_;
  Gate gate_;
  OptimizerService optimizer_;
  AnalysisService analysis_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Address address,
                                                      session::SessionTable& sessions) {
  gpr_set_log_function([](gpr_log_func_args* entry) { spdlog::debug("gRPC: {}", entry->message); });
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto server = std::make_unique<GrpcServer>(std::move(address), sessions);
  if (server->started()) return server;
  return absl::UnavailableError(
      fmt::format("cannot listen on {}; --log-level debug shows why", server->address()));
}

}  // namespace gradus::rpc
