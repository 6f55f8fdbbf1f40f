#include "gradus/client/connection.h"

#include <absl/random/random.h>
#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <thread>

namespace gradus {
namespace {

constexpr const char* kReasonKey = "gradus-reason";

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // To notice a server that has frozen or vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (address.starts_with("127.") || address.starts_with("localhost:") ||
      address.starts_with("[::1]")) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// When a server dies behind a proxy, the call ends as CANCELLED or INTERNAL, with no reason.
bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) ||
         ((absl::IsCancelled(status) || absl::IsInternal(status)) && ReasonOf(status).empty());
}

}  // namespace

std::string DefaultAddress() {
  const char* address = std::getenv("GRADUS_SERVER");
  return address != nullptr && *address != '\0' ? address : "127.0.0.1:50051";
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonKey).value_or(absl::Cord()));
}

namespace internal {

Connection::Connection(ClientOptions options)
    : options_(std::move(options)),
      channel_(OpenChannel(options_.address)),
      stub_(v1::OptimizerService::NewStub(channel_)) {}

absl::Status Connection::Retry(absl::FunctionRef<absl::Status()> attempt) {
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> first_failure;
  std::chrono::milliseconds pause(0);  // A stream that a proxy closed while idle reopens at once.
  bool told = false;
  while (true) {
    const bool connected = channel_->GetState(false) == GRPC_CHANNEL_READY ||
                           channel_->WaitForConnected(std::chrono::system_clock::now() +
                                                      std::chrono::milliseconds(500));
    absl::Status status = connected ? attempt()
                                    : absl::UnavailableError(absl::StrCat(
                                          "no Gradus server answers at ", options_.address));
    if (connected) answered_ = true;
    if (!IsPassing(status)) return status;

    const auto waited = Clock::now() - first_failure.emplace(first_failure.value_or(Clock::now()));
    if (waited >= (answered_ ? options_.retry_timeout : options_.connect_timeout)) return status;
    if (answered_ && waited >= std::chrono::seconds(1) && options_.on_waiting &&
        !std::exchange(told, true)) {
      options_.on_waiting(status);
    }
    if (connected) std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause + std::chrono::milliseconds(10), std::chrono::milliseconds(1000));
  }
}

absl::Status Connection::Call(const std::string& session_id,
                              absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
  return Retry([&] {
    grpc::ClientContext context;
    Route(context, session_id);
    return StatusOf(attempt(context), context);
  });
}

void Route(grpc::ClientContext& context, const std::string& session_id) {
  // gRPC aborts on a value that no header can hold. The server names what is wrong with such an id.
  if (!session_id.empty())
    context.AddMetadata("gradus-session", absl::CHexEscape(session_id.substr(0, 128)));
}

absl::Status StatusOf(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return absl::OkStatus();
  absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  for (const auto& [key, value] : context.GetServerTrailingMetadata()) {
    if (!key.starts_with("gradus-")) continue;
    result.SetPayload({key.data(), key.size()},
                      absl::Cord(absl::string_view(value.data(), value.size())));
  }
  return result;
}

std::string NewRequestId() {
  absl::BitGen random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad16), absl::Hex(random(), absl::kZeroPad16));
}

}  // namespace internal
}  // namespace gradus
