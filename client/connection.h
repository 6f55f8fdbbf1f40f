// This header is private to the library, so that users' builds need not read gRPC's headers.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "gradus/client/options.h"
#include "gradus/v1/service.grpc.pb.h"

namespace gradus::internal {

// Vectors travel in chunks of this size. It is small enough that sending and receiving overlap, and
// it holds whole elements of every type.
inline constexpr size_t kChunkBytes = 260'000;

// Makes gRPC's asynchronous calls block. Start one operation with `tag()`, then call Wait. The
// waiting thread does the polling itself, so no other thread has to be woken.
class BlockingQueue {
 public:
  ~BlockingQueue();

  grpc::CompletionQueue* get() { return &queue_; }
  void* tag() { return this; }
  // Waits for the operation to end, and says whether it succeeded.
  bool Wait();

 private:
  grpc::CompletionQueue queue_;
};

// A channel to a server, and the policy for sending a call again. gRPC's own retries are not used,
// because they stop at 256 KiB and do not cover a stream that is under way. Any thread may call.
class Connection {
 public:
  using Stub = v1::OptimizerService::Stub;

  explicit Connection(ClientOptions options);

  // These two are for use inside an attempt.
  Stub& stub() const { return *link_.load()->stub; }
  const std::shared_ptr<grpc::Channel>& channel() const { return link_.load()->channel; }

  // Runs `attempt` until it succeeds, the server refuses it or the time is up. It must be harmless
  // to repeat.
  absl::Status Retry(absl::FunctionRef<absl::Status()> attempt);

  // Does the same for an attempt that is one whole call, and gives each attempt a fresh context.
  absl::Status Call(const std::string& session_id,
                    absl::FunctionRef<grpc::Status(grpc::ClientContext&)> attempt);

  // Does the same for a unary method of the stub.
  template <class Request, class Response>
  absl::StatusOr<Response> Unary(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                              Response*),
                                 const std::string& session_id, const Request& request) {
    Response response;
    const absl::Status status = Call(session_id, [&](grpc::ClientContext& context) {
      return (stub().*method)(&context, request, &response);
    });
    if (!status.ok()) return status;
    return response;
  }

  // Adds the token, and the session's id, which proxies route by.
  void AddMetadata(grpc::ClientContext& context, const std::string& session_id) const;

  // Makes one call to the health service.
  grpc::Status AskHealth(grpc::ClientContext& context, std::chrono::milliseconds timeout,
                         bool& serving) const;

 private:
  struct Link {
    std::string address;
    std::string shown;  // How errors name it.
    std::shared_ptr<grpc::Channel> channel;
    std::unique_ptr<Stub> stub;
  };

  // Makes sure that there is a link. With `is_lost`, it looks for a folder's server again.
  absl::Status Connect(bool is_lost);
  // Succeeds if a server replies, even with a refusal.
  absl::Status Probe(std::chrono::milliseconds timeout) const;
  absl::Status ExplainUnreachable() const;

  const ClientOptions options_;
  std::optional<std::string> folder_;  // See FolderOf. The mutex guards its text.
  std::mutex mutex_;
  // A folder's server may have another address each time, and a call may still use an earlier link.
  std::list<Link> links_;  // The mutex guards it.
  std::atomic<const Link*> link_ = nullptr;
  std::atomic<bool> answered_ = false;  // Whether the server has ever been reached.
};

// The status of a call that has finished, with the server's trailers as payloads.
absl::Status StatusOf(const grpc::Status& status, const grpc::ClientContext& context);

// The status of a step in a batch. It is OK if `error` is unset.
absl::Status StatusOf(const v1::BatchStepResponse::Error& error);

// A random id, by which the server recognises a request that is sent again.
std::string NewRequestId();

}  // namespace gradus::internal
