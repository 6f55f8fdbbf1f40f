#include "gradus/client/connection.h"

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <thread>

#include "gradus/client/channel.h"

namespace gradus {
namespace {

constexpr const char* kReasonKey = "gradus-reason";

// When a server dies behind a proxy, the call ends as CANCELLED, INTERNAL or UNKNOWN, with no
// reason. The server never gives a reason with CANCELLED: that is a proxy's reset overtaking the
// real status, which a retry brings.
bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         ((absl::IsInternal(status) || absl::IsUnknown(status)) && ReasonOf(status).empty());
}

}  // namespace

std::string FromEnvironment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonKey).value_or(absl::Cord()));
}

namespace internal {

Connection::Connection(ClientOptions options) : options_(std::move(options)) {
  const auto channel = OpenChannel(options_);
  setup_ = channel.status();
  if (!channel.ok()) return;
  channel_ = *channel;
  stub_ = v1::OptimizerService::NewStub(channel_);
}

absl::Status Connection::Retry(absl::FunctionRef<absl::Status()> attempt) {
  if (!setup_.ok()) return setup_;
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> first_failure;
  std::chrono::milliseconds pause(0);  // A stream that a proxy closed while idle reopens at once.
  bool told = false;
  while (true) {
    const bool connected = channel_->GetState(false) == GRPC_CHANNEL_READY ||
                           channel_->WaitForConnected(std::chrono::system_clock::now() +
                                                      std::chrono::milliseconds(500));
    absl::Status status = connected ? attempt() : Unreachable();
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
    Prepare(context, session_id);
    return StatusOf(attempt(context), context);
  });
}

absl::Status Connection::Unreachable() const {
  // Only a call is told why a channel is down.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  v1::GetServerInfoResponse unused;
  const std::string why = stub_->GetServerInfo(&context, {}, &unused).error_message();
  const bool tls_fault = absl::StrContains(absl::AsciiStrToLower(why), "ssl") ||
                         absl::StrContains(why, "Socket closed") ||
                         absl::StrContains(why, "reset by peer");
  return absl::UnavailableError(
      absl::StrCat("no Gradus server answers at ", options_.address,
                   tls_fault ? "; check the TLS settings on both sides" : ""));
}

void Connection::Prepare(grpc::ClientContext& context, const std::string& session_id) const {
  // gRPC aborts on a value that no header can hold. The server names what is wrong with such a one.
  if (!session_id.empty())
    context.AddMetadata("gradus-session", absl::CHexEscape(session_id.substr(0, 128)));
  if (!options_.token.empty()) {
    context.AddMetadata("authorization",
                        "Bearer " + absl::CHexEscape(absl::StripAsciiWhitespace(options_.token)));
  }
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

absl::Status StatusOf(const v1::BatchStepResponse::Error& error) {
  if (error.code() == 0) return absl::OkStatus();
  absl::Status result(static_cast<absl::StatusCode>(error.code()), error.message());
  result.SetPayload(kReasonKey, absl::Cord(error.reason()));
  if (error.expected_step() > 0)
    result.SetPayload("gradus-expected-step", absl::Cord(std::to_string(error.expected_step())));
  return result;
}

std::string NewRequestId() {
  absl::BitGen random;
  return absl::StrCat(absl::Hex(random(), absl::kZeroPad16), absl::Hex(random(), absl::kZeroPad16));
}

}  // namespace internal
}  // namespace gradus
