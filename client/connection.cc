#include "gradus/client/connection.h"

#include <absl/random/random.h>
#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <optional>
#include <regex>
#include <sstream>
#include <thread>
#include <utility>

#include "gradus/client/engine.h"

namespace gradus {
namespace {

constexpr const char* kReasonKey = "gradus-reason";

// A ping is sent this often, and its answer is awaited for as long, so that a frozen server is
// noticed well within the time that the caller will wait.
std::chrono::milliseconds PingPeriod(const ClientOptions& options) {
  return std::chrono::milliseconds(
      static_cast<int>(std::clamp(options.retry_timeout.count() / 3, 1.0, 25.0) * 1000));
}

// Refuses options that are incomplete, or that would send a token in the clear.
absl::StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const ClientOptions& options) {
  constexpr std::string_view kTlsScheme = "tls://";
  bool tls = options.address.starts_with(kTlsScheme);
  const std::string target = options.address.substr(tls ? kTlsScheme.size() : 0);
  grpc::SslCredentialsOptions pem;
  // gRPC finds the system's authorities, but does not know this way of naming them.
  const std::string authority =
      options.tls_ca.empty() && tls ? FromEnvironment("SSL_CERT_FILE") : options.tls_ca;
  for (const auto& [path, text] : {std::pair(&authority, &pem.pem_root_certs),
                                   std::pair(&options.client_cert, &pem.pem_cert_chain),
                                   std::pair(&options.client_key, &pem.pem_private_key)}) {
    if (path->empty()) continue;
    std::ostringstream read;
    if (!(read << std::ifstream(*path).rdbuf()))
      return absl::InvalidArgumentError(*path + " is missing, empty or unreadable");
    *text = read.str();
    tls = true;
  }
  if (options.client_cert.empty() != options.client_key.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key go together");
  }
  const bool local = target.starts_with("unix:") ||
                     std::regex_match(target.substr(0, 256),
                                      std::regex(R"((127(\.\d+){3}|localhost|\[::1\]):\d+)"));
  if (!options.token.empty() && !tls && !local && !options.insecure) {
    return absl::InvalidArgumentError(
        "the token would go to " + target +
        " unencrypted; use TLS, or allow that with the insecure option");
  }

  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Keepalive pings notice a server that has frozen or vanished. Newer gRPC has the second
  // time-out.
  const int ping_ms = static_cast<int>(PingPeriod(options).count());
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ping_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_ms);
  arguments.SetInt("grpc.http2.ping_timeout_ms", ping_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // An engine leaves, with its ephemeral sessions, once it has no connections.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, INT_MAX);
  if (local) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(
      target, tls ? grpc::SslCredentials(pem) : grpc::InsecureChannelCredentials(), arguments);
}

// Whether the call may succeed if it is sent again. When a server dies behind a proxy, the call
// ends as CANCELLED, INTERNAL or UNKNOWN, with no reason. A server whose buffers are full cuts a
// call as RESOURCE_EXHAUSTED, with none either.
bool IsTransient(const absl::Status& status) {
  const bool buffers_full =
      absl::IsResourceExhausted(status) && !absl::StrContains(status.message(), "larger than max");
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         ((absl::IsInternal(status) || absl::IsUnknown(status) || buffers_full) &&
          ReasonOf(status).empty());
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

BlockingQueue::~BlockingQueue() {
  // gRPC requires that a queue is shut down and seen to be empty before it is destroyed.
  queue_.Shutdown();
  Wait();
}

bool BlockingQueue::Wait() {
  void* finished = nullptr;
  bool succeeded = false;
  return queue_.Next(&finished, &succeeded) && succeeded;
}

Connection::Connection(ClientOptions options)
    : options_(std::move(options)), folder_(FolderOf(options_.address)) {
  // The first call tries again, and gives the error.
  if (!folder_) Connect(/*is_lost=*/false).IgnoreError();
}

absl::Status Connection::Connect(bool is_lost) {
  if (link_ != nullptr && !(is_lost && folder_)) return absl::OkStatus();
  if (options_.address == "file:")
    return absl::InvalidArgumentError("file: needs a folder after it");
  const std::scoped_lock lock(mutex_);
  ClientOptions direct = options_;
  if (direct.address.empty()) direct.address = DefaultAddress();
  if (folder_) {
    const absl::StatusOr<Attachment> found = Attach(*folder_);
    // Once there are sessions to lose, whatever holds the folder is waited for.
    if (!found.ok())
      return answered_ ? absl::UnavailableError(found.status().message()) : found.status();
    direct.address = found->address;
    *folder_ = found->folder;
    direct.tls_ca = direct.client_cert = direct.client_key = "";
  }
  auto link = std::ranges::find(links_, direct.address, &Link::address);
  if (link == links_.end()) {
    const auto channel = OpenChannel(direct);
    if (!channel.ok()) return channel.status();
    link = links_.insert(link, {direct.address, folder_ ? "file:" + *folder_ : direct.address,
                                *channel, v1::OptimizerService::NewStub(*channel)});
  }
  grpc::experimental::ChannelResetConnectionBackoff(link->channel.get());
  link_ = &*link;
  return absl::OkStatus();
}

absl::Status Connection::Retry(absl::FunctionRef<absl::Status()> attempt) {
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> first_failure;
  std::chrono::milliseconds pause(0);  // A stream that a proxy closed while idle reopens at once.
  bool reported = false;
  bool in_doubt = false;
  const auto detection = 2 * PingPeriod(options_);
  while (true) {
    const auto is_ready = [&] { return channel()->GetState(false) == GRPC_CHANNEL_READY; };
    absl::Status status = Connect(/*is_lost=*/folder_ && link_ != nullptr && !is_ready());
    const bool is_linked = status.ok();
    const bool connected =
        is_linked && (is_ready() || channel()->WaitForConnected(std::chrono::system_clock::now() +
                                                                std::chrono::milliseconds(500)));
    const Clock::time_point began = Clock::now();
    // A proxy answers pings whether or not it has a server, so only a reply shows that one is
    // there.
    if (is_linked && !connected) status = ExplainUnreachable();
    if (connected && in_doubt) status = Probe(detection);
    const bool was_alive = status.ok();
    if (was_alive) status = attempt();
    if (connected) answered_ = true;
    if (!IsTransient(status)) return status;

    // A call that outlasts the pings had a live server, so any earlier outage was over. One that
    // the pings end has been waiting on a dead server for as long as they take.
    const Clock::time_point now = Clock::now();
    in_doubt = ReasonOf(status).empty();
    if (was_alive && in_doubt && now - began > detection * 5 / 4) first_failure.reset();
    const bool was_frozen = absl::StrContains(status.message(), "keepalive") ||
                            absl::StrContains(status.message(), "ping timeout");
    if (!first_failure) first_failure = was_frozen ? std::max(began, now - detection) : now;
    const auto waited = now - *first_failure;
    if (waited >= (answered_ ? options_.retry_timeout : options_.connect_timeout)) return status;
    if (answered_ && waited >= std::chrono::seconds(1) && options_.on_waiting &&
        !std::exchange(reported, true)) {
      options_.on_waiting(status);
    }
    if (connected || !is_linked) std::this_thread::sleep_for(pause);
    pause = std::min(2 * pause + std::chrono::milliseconds(10), std::chrono::milliseconds(1000));
  }
}

absl::Status Connection::Call(const std::string& session_id,
                              absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt) {
  return Retry([&] {
    grpc::ClientContext context;
    AddMetadata(context, session_id);
    return StatusOf(attempt(context), context);
  });
}

grpc::Status Connection::AskHealth(grpc::ClientContext& context, std::chrono::milliseconds timeout,
                                   bool& serving) const {
  // Int32Value has the wire format of the health service's messages. We do not link those, because
  // a program that links them itself would then register them twice.
  using google::protobuf::Int32Value;
  constexpr int kServing = 1;
  context.set_deadline(std::chrono::system_clock::now() + timeout);
  BlockingQueue queue;
  grpc::TemplatedGenericStub<Int32Value, Int32Value> stub(channel());
  const auto call =
      stub.PrepareUnaryCall(&context, "/grpc.health.v1.Health/Check", Int32Value(), queue.get());
  Int32Value reply;
  grpc::Status status;
  call->StartCall();
  call->Finish(&reply, &status, queue.tag());
  queue.Wait();
  serving = reply.value() == kServing;
  return status;
}

absl::Status Connection::Probe(std::chrono::milliseconds timeout) const {
  grpc::ClientContext context;
  bool serving = false;
  const absl::Status status = StatusOf(AskHealth(context, timeout, serving), context);
  if (absl::IsDeadlineExceeded(status)) return absl::UnavailableError("the server does not answer");
  return IsTransient(status) ? status : absl::OkStatus();
}

absl::Status Connection::ExplainUnreachable() const {
  // A channel does not say why it is down, but the status of a call on it does.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  v1::GetServerInfoResponse unused;
  const std::string why = stub().GetServerInfo(&context, {}, &unused).error_message();
  const bool tls_suspected = absl::StrContains(absl::AsciiStrToLower(why), "ssl") ||
                             absl::StrContains(why, "Socket closed") ||
                             absl::StrContains(why, "reset by peer");
  return absl::UnavailableError(
      absl::StrCat("no Gradus server answers at ", link_.load()->shown,
                   tls_suspected ? "; check the TLS settings on both sides" : ""));
}

void Connection::AddMetadata(grpc::ClientContext& context, const std::string& session_id) const {
  // The values are escaped because gRPC aborts on one that a header cannot hold. The server then
  // says what is wrong with the id or the token.
  if (!session_id.empty())
    context.AddMetadata("gradus-session", absl::CHexEscape(session_id.substr(0, 128)));
  if (!options_.token.empty()) {
    context.AddMetadata("authorization",
                        "Bearer " + absl::CHexEscape(absl::StripAsciiWhitespace(options_.token)));
  }
}

absl::Status StatusOf(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return absl::OkStatus();
  const auto trailer = [&](const char* key) {
    const auto found = context.GetServerTrailingMetadata().find(key);
    return found != context.GetServerTrailingMetadata().end()
               ? std::string(found->second.data(), found->second.size())
               : "";
  };
  // A proxy replaces the status of a call that is refused while its client is still sending.
  int code = 0;
  absl::Status result =
      absl::SimpleAtoi(trailer("gradus-code"), &code) && code != 0
          ? absl::Status(static_cast<absl::StatusCode>(code), trailer("gradus-message-bin"))
          : absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  for (const char* key : {kReasonKey, "gradus-expected-step"}) {
    if (const std::string value = trailer(key); !value.empty())
      result.SetPayload(key, absl::Cord(absl::string_view(value)));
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
