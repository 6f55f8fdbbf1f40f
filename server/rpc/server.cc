#include "gradus/server/rpc/server.h"

#include <fcntl.h>
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "gradus/server/rpc/stream.h"

namespace gradus::rpc {
namespace {

void ConfigureTransport(grpc::ServerBuilder& builder, const Server::Options& options) {
  // Stream applies the limit itself, since gRPC's refusal has no reason and a proxy can lose it.
  builder.SetMaxReceiveMessageSize(static_cast<int>(
      std::min<size_t>(2 * options.max_message_bytes + (size_t{4} << 20), INT_MAX)));
  // The size limit is not applied while a message is inflated.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // A stream may be silent for the hours that an evaluation takes. Clients may ping every second,
  // and the server's own pings free the streams of machines that have vanished.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 500);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 300'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  // Newer gRPC drops calls when more than a thousand wait to be accepted. The service has its own
  // limit.
  builder.AddChannelArgument("grpc.server.max_pending_requests", INT_MAX);
  builder.AddChannelArgument("grpc.server.max_pending_requests_hard_limit", INT_MAX);
}

std::shared_ptr<grpc::ServerCredentials> Credentials(const Server::Options& security) {
  if (security.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      security.client_authority.empty()
          ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
          : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = security.client_authority;
  options.pem_key_cert_pairs = {{security.key, security.certificate}};
  return grpc::SslServerCredentials(options);
}

// gRPC does not say when it closes a connection, and the descriptor may then be another file's. So
// a connection is known by its inode.
ino_t InodeOf(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// Threads that share a queue hand the polling to each other, which adds a third to a lone client's
// small step. So a further thread takes part only for each so many calls that are open.
constexpr int64_t kCallsPerThread = 16;

}  // namespace

Server::Server(const Options& options, Handler handler)
    : options_(options),
      handler_(std::move(handler)),
      service_(std::make_unique<grpc::AsyncGenericService>()),
      quota_(std::make_unique<grpc::ResourceQuota>()) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, Handler handler) {
  std::unique_ptr<Server> self(new Server(options, std::move(handler)));
  grpc::ServerBuilder builder;
  ConfigureTransport(builder, options);
  self->SetBufferLimit(0);
  builder.SetResourceQuota(*self->quota_);
  self->acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      Credentials(options));
  builder.RegisterAsyncGenericService(self->service_.get());
  self->queue_ = builder.AddCompletionQueue();
  self->server_ = builder.BuildAndStart();
  for (size_t i = 0; i < options.most_threads; ++i)
    self->threads_.emplace_back(&Server::Poll, self.get(), i);
  if (!self->server_) {
    return absl::InvalidArgumentError(
        "cannot serve with this certificate and key; --log-level debug shows why");
  }
  self->calls_.Spawn(self->AcceptCalls());
  return self;
}

size_t Server::CountConnections() {
  const std::lock_guard lock(mutex_);
  std::erase_if(connections_,
                [](const auto& known) { return InodeOf(known.first) != known.second; });
  return connections_.size();
}

void Server::LimitConnections(int connection, size_t most) {
  CountConnections();
  const std::lock_guard lock(mutex_);
  connections_.emplace_back(connection, InodeOf(connection));
  if (connections_.size() <= most) return;
  const int oldest = fcntl(connections_.front().first, F_DUPFD_CLOEXEC, 0);
  if (InodeOf(oldest) == connections_.front().second) shutdown(oldest, SHUT_RDWR);
  close(oldest);
  connections_.erase(connections_.begin());
}

void Server::Adopt(int connection) {
  if (options_.most_connections) LimitConnections(connection, *options_.most_connections);
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
  // Newer gRPC wants a listening socket too, but only to record its number.
  parameters.listener_fd = connection;
  parameters.fd = connection;
  acceptor_->HandleNewConnection(&parameters);
}

void Server::CutOverdueCalls() {
  const async::Clock::time_point now = async::Clock::now();
  const std::lock_guard lock(mutex_);
  for (Stream* stream : streams_) stream->CutIfOverdue(now);
  SetBufferLimit(open_calls_);
}

// gRPC counts its own memory for calls and connections against the same limit.
void Server::SetBufferLimit(int64_t open_calls) {
  constexpr size_t kBytesPerCall = size_t{64} << 10;
  constexpr size_t kLeastBytes = size_t{24} << 20;
  quota_->Resize(kLeastBytes + options_.buffer_bytes + kBytesPerCall * open_calls);
}

Server::~Server() {
  // Idle streams never end by themselves. Cutting one is safe, since its client sends the step
  // again.
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  calls_.Wait();
  queue_->Shutdown();
  CountCalls(kCallsPerThread *
             std::ssize(threads_));  // Every thread must see that the queue has ended.
  for (std::thread& thread : threads_) thread.join();
}

void Server::Poll(size_t index) {
  const auto is_needed = [&] {
    return open_calls_ >= kCallsPerThread * static_cast<int64_t>(index);
  };
  void* tag = nullptr;
  bool ok = false;
  while (true) {
    if (!is_needed()) {
      std::unique_lock lock(mutex_);
      more_calls_.wait(lock, is_needed);
    }
    if (!queue_->Next(&tag, &ok)) return;
    Completion::Complete(tag, ok);
  }
}

void Server::CountCalls(int64_t change) {
  const int64_t open = open_calls_ += change;
  if (open % kCallsPerThread != 0 || change < 0) return;
  const std::lock_guard lock(mutex_);
  more_calls_.notify_all();
  SetBufferLimit(open);
}

// gRPC ends the process when one of its own small allocations fails. These two do the same, because
// the server would otherwise stop accepting calls, or free one that gRPC is still using.
async::Task<> Server::AcceptCalls() try {
  while (true) {
    auto stream = std::make_unique<Stream>(options_.max_message_bytes);
    const bool accepted = co_await stream->Accept(*service_, *queue_);
    if (!accepted) co_return;
    calls_.Spawn(Serve(std::move(stream)));
  }
} catch (const std::bad_alloc&) {
  std::terminate();
}

async::Task<> Server::Serve(std::unique_ptr<Stream> stream) try {
  CountCalls(1);
  std::unique_lock lock(mutex_);
  const auto place = streams_.insert(streams_.end(), stream.get());
  lock.unlock();
  const absl::Status status = co_await handler_(*stream);
  co_await stream->Finish(status);
  lock.lock();
  streams_.erase(place);
  lock.unlock();
  CountCalls(-1);
} catch (const std::bad_alloc&) {
  std::terminate();
}

}  // namespace gradus::rpc
