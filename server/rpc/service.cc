#include "gradus/server/rpc/service.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "gradus/server/rpc/convert/messages.h"
#include "gradus/server/rpc/handlers/handlers.h"
#include "grpc/health/v1/health.pb.h"

namespace gradus::rpc {
namespace {

using Route = Handled (*)(const Call&, Stream&);

Handled ReadRequest(Stream& stream, google::protobuf::Message& request) {
  GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await stream.Read(request));
  if (received) co_return absl::OkStatus();
  co_return co_await NoRequest(stream);
}

// These adapt the handlers that take one request, or give one response, to a stream.
template <class Request, class Response>
Handled Adapt(Handled (*handler)(const Call&, Request&, Response&), const Call& call,
              Stream& stream) {
  // Off an arena, the many small messages of a batch take a tenth of its time to allocate.
  const format::OnArena<std::remove_const_t<Request>> request;
  GRADUS_CO_RETURN_IF_ERROR(co_await ReadRequest(stream, *request));
  GRADUS_CO_RETURN_IF_ERROR(CheckKnownFields(*request));
  if constexpr (std::is_same_v<Response, Stream>) {
    co_return co_await handler(call, *request, stream);
  } else {
    const format::OnArena<Response> response;
    GRADUS_CO_RETURN_IF_ERROR(co_await handler(call, *request, *response));
    co_return stream.WriteLast(*response);
  }
}

template <class Response>
Handled Adapt(Handled (*handler)(const Call&, Stream&, Response&), const Call& call,
              Stream& stream) {
  Response response;
  GRADUS_CO_RETURN_IF_ERROR(co_await handler(call, stream, response));
  co_return stream.WriteLast(response);
}

template <auto kHandler>
Handled Adapted(const Call& call, Stream& stream) {
  return Adapt(kHandler, call, stream);
}

Route FindRoute(const std::string& method) {
  static const auto* const kRoutes = new absl::flat_hash_map<std::string, Route>{
      {"/gradus.v1.OptimizerService/CreateSession", Adapted<CreateSession>},
      {"/gradus.v1.OptimizerService/StreamCreateSession", Adapted<StreamCreateSession>},
      {"/gradus.v1.OptimizerService/GetSession", Adapted<GetSession>},
      {"/gradus.v1.OptimizerService/ListSessions", Adapted<ListSessions>},
      {"/gradus.v1.OptimizerService/UpdateSession", Adapted<UpdateSession>},
      {"/gradus.v1.OptimizerService/StreamUpdateSession", Adapted<StreamUpdateSession>},
      {"/gradus.v1.OptimizerService/DeleteSession", Adapted<DeleteSession>},
      {"/gradus.v1.OptimizerService/Step", Step},
      {"/gradus.v1.OptimizerService/StreamSteps", StreamSteps},
      {"/gradus.v1.OptimizerService/BatchStep", Adapted<BatchStep>},
      {"/gradus.v1.OptimizerService/ReadPoint", Adapted<ReadPoint>},
      {"/gradus.v1.OptimizerService/ClaimJobs", Adapted<ClaimJobs>},
      {"/gradus.v1.OptimizerService/RenewLease", Adapted<RenewLease>},
      {"/gradus.v1.OptimizerService/ReportJobs", Adapted<ReportJobs>},
      {"/gradus.v1.OptimizerService/StreamReportJobs", Adapted<ReportJobs>},
      {"/gradus.v1.OptimizerService/ReadEvaluations", Adapted<ReadEvaluations>},
      {"/gradus.v1.OptimizerService/RewindSession", Adapted<RewindSession>},
      {"/gradus.v1.OptimizerService/ReadHistory", Adapted<ReadHistory>},
      {"/gradus.v1.OptimizerService/ForkSession", Adapted<ForkSession>},
      {"/gradus.v1.OptimizerService/StreamForkSession", Adapted<StreamForkSession>},
      {"/gradus.v1.OptimizerService/ExportSession", Adapted<ExportSession>},
      {"/gradus.v1.OptimizerService/ImportSession", Adapted<ImportSession>},
      {"/gradus.v1.OptimizerService/DiagnoseSession", Adapted<DiagnoseSession>},
      {"/gradus.v1.OptimizerService/GetServerInfo", Adapted<GetServerInfo>},
      {"/gradus.v1.AnalysisService/AnalyzeMomentum", Adapted<AnalyzeMomentum>},
      {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Reflect},
      {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Reflect}};
  const auto found = kRoutes->find(method);
  return found != kRoutes->end() ? found->second : nullptr;
}

}  // namespace

async::Task<absl::Status> Service::Serve(Stream& stream) {
  const Route route = FindRoute(stream.method());
  if (route == nullptr) co_return co_await ServeHealth(stream);

  absl::StatusOr<std::string> tenant = Authenticate(stream);
  absl::Status status = tenant.status();
  if (status.ok()) {
    const size_t limit = sessions_.limits().max_streams;
    const absl::Cleanup leave = [this] { --open_calls_; };
    if (++open_calls_ > limit) {
      status = core::Error(
          core::kOverLimit,
          "the server has {} calls and streams open, which is its limit (--max-streams)", limit);
    } else {
      const Call call{sessions_,
                      metrics_,
                      stream.Admit(sessions_.transfers(), sessions_.limits().stall_timeout),
                      open_calls_,
                      *std::move(tenant),
                      stream.ended()};
      try {
        status = co_await route(call, stream);
      } catch (const std::bad_alloc&) {
        status = core::OutOfMemory();
      }
    }
  }
  if (!status.ok() && !absl::IsCancelled(status)) co_return Refusal(status, metrics_);
  co_return status;
}

async::Task<absl::Status> Service::ServeStranger(const std::string& group, Stream& stream) {
  if (FindRoute(stream.method()) == nullptr) co_return co_await ServeHealth(stream);
  const std::string others =
      group.empty()
          ? "To let others in, start it with --token-file or --allow-group"
          : fmt::format("To be let in, have root run: groupadd -f {0} && usermod -aG {0} USER",
                        group);
  co_return Refusal(
      absl::UnauthenticatedError(fmt::format(
          "this server has no tokens, so it admits only the user who runs it{} and root. {}",
          group.empty() ? "" : ", the group " + group, others)),
      metrics_);
}

absl::Status Refusal(const absl::Status& status, Metrics& metrics) {
  metrics.CountRefusal(core::ReasonName(status));
  if (!core::HasReason(status, store::kStoreFailed)) return status;
  // The details may name the database's host and user. A store that is down fails many calls a
  // second.
  static std::atomic<async::Clock::time_point> logged;
  if (const auto now = async::Clock::now(); now - logged.load() > std::chrono::seconds(1)) {
    logged = now;
    spdlog::error("{}", core::Message(status));
  }
  return core::MakeError(store::kStoreFailed,
                         store::IsDiskFull(status)
                             ? "the server's disk is full"
                             : "the store failed; the server's log has the cause");
}

absl::StatusOr<std::string> Service::Authenticate(const Stream& stream) const {
  if (!tokens_) return "";
  const std::optional<std::string_view> header = stream.Header("authorization");
  if (!header) {
    return absl::UnauthenticatedError(
        "this server needs a token; clients take it from GRADUS_TOKEN");
  }
  if (std::optional<std::string> tenant = tokens_->TenantOf(*header)) return *std::move(tenant);
  return absl::UnauthenticatedError("the token is not one that this server knows");
}

async::Task<absl::Status> Service::ServeHealth(Stream& stream) {
  using Response = grpc::health::v1::HealthCheckResponse;
  const bool watch = stream.method() == "/grpc.health.v1.Health/Watch";
  if (!watch && stream.method() != "/grpc.health.v1.Health/Check")
    co_return absl::UnimplementedError("this server has no call " + core::Quote(stream.method()));
  grpc::health::v1::HealthCheckRequest request;
  GRADUS_CO_RETURN_IF_ERROR(co_await ReadRequest(stream, request));
  const bool known =
      request.service().empty() || std::ranges::count(kServiceNames, request.service()) > 0;
  const auto current = [&] {
    if (!known) return Response::SERVICE_UNKNOWN;
    return serving_ ? Response::SERVING : Response::NOT_SERVING;
  };

  Response response;
  if (!watch) {
    if (!known) co_return absl::NotFoundError("this server has no such service");
    response.set_status(current());
    co_return stream.WriteLast(response);
  }
  const absl::Cleanup leave = [this] { --health_watchers_; };
  if (++health_watchers_ > sessions_.limits().max_streams)
    co_return core::Error(core::kOverLimit,
                          "too many calls are watching the server's health (--max-streams)");
  while (!stream.ended().stop_requested()) {
    async::Wakeup wakeup(serving_changed_, std::nullopt, stream.ended());
    if (const auto status = current(); status != response.status()) {
      response.set_status(status);
      GRADUS_CO_RETURN_IF_ERROR(co_await stream.Write(response));
    }
    co_await wakeup;
  }
  co_return ClientLeft();
}

void Service::SetServing(bool serving) {
  if (serving_.exchange(serving) != serving) serving_changed_.Notify();
}

}  // namespace gradus::rpc
