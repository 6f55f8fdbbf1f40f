#include "gradus/server/rpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <spdlog/spdlog.h>

#include "gradus/server/rpc/reflection.h"
#include "gradus/server/rpc/service.h"

namespace gradus::rpc {
namespace {

void ConfigureTransport(grpc::ServerBuilder& builder, const session::Limits& limits) {
  // Or two servers would share a port, each with half the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.max_message_bytes));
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

std::shared_ptr<grpc::ServerCredentials> Credentials(const Security& security) {
  if (security.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      security.client_authority.empty()
          ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
          : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = security.client_authority;
  options.pem_key_cert_pairs = {{security.key, security.certificate}};
  return grpc::SslServerCredentials(options);
}

struct Services {
  Gate gate;
  OptimizerService optimizer{gate};
  AnalysisService analysis{gate};
  ReflectionService reflection{gate};
};

class GrpcServer final : public Server {
 public:
  // Without `services`, there is only health.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Address address, const Security& security,
                                                       const session::Limits& limits,
                                                       std::unique_ptr<Services> services) {
    gpr_set_log_function(
        [](gpr_log_func_args* entry) { spdlog::debug("gRPC: {}", entry->message); });
    grpc::EnableDefaultHealthCheckService(true);
    auto self = std::make_unique<GrpcServer>();
    self->address_ = std::move(address);
    self->services_ = std::move(services);

    grpc::ServerBuilder builder;
    ConfigureTransport(builder, limits);
    int port = 0;
    builder.AddListeningPort(self->address(), Credentials(security), &port);
    if (Services* all = self->services_.get()) {
      builder.RegisterService(&all->optimizer)
          .RegisterService(&all->analysis)
          .RegisterService(&all->reflection);
    } else {
      builder.RegisterCallbackGenericService(&self->unimplemented_);
    }
    self->server_ = builder.BuildAndStart();
    if (!self->server_) {
      return absl::UnavailableError(
          fmt::format("cannot listen on {}{}; --log-level debug shows why", self->address(),
                      security.certificate.empty() ? "" : " with this certificate and key"));
    }
    if (self->address_.port) self->address_.port = port;
    for (const char* name :
         {v1::OptimizerService::service_full_name(), v1::AnalysisService::service_full_name()}) {
      self->server_->GetHealthCheckService()->SetServingStatus(name, true);
    }
    return self;
  }

  ~GrpcServer() override {
    if (!server_) return;
    server_->GetHealthCheckService()->Shutdown();
    // Idle streams never end by themselves. Cutting one is safe: its client sends the step again.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  }

  std::string address() const override { return address_.ToString(); }
  size_t open_calls() const override { return services_ ? services_->gate.open_calls() : 0; }
  void SetServing(bool serving) override {
    if (std::exchange(serving_, serving) != serving)
      server_->GetHealthCheckService()->SetServingStatus(serving);
  }

 private:
  Address address_;
  std::unique_ptr<Services> services_;
  grpc::CallbackGenericService unimplemented_;  // gRPC will not start with no service at all.
  bool serving_ = true;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Address address, const Security& security,
                                                      session::SessionTable& sessions,
                                                      Metrics& metrics) {
  std::unique_ptr<Services> services(new Services{{sessions, metrics, security.tokens}});
  return GrpcServer::Start(std::move(address), security, sessions.limits(), std::move(services));
}

absl::StatusOr<std::unique_ptr<Server>> Server::StartHealthOnly(Address address) {
  return GrpcServer::Start(std::move(address), {}, {.max_message_bytes = 1024}, nullptr);
}

}  // namespace gradus::rpc
