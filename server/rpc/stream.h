// One gRPC call, as operations that a coroutine can await. A call that is waiting for its client
// holds no thread: it goes on on the thread of the completion queue that reports the operation.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <atomic>
#include <optional>
#include <stop_token>
#include <string_view>

#include "gradus/proto/frame.h"
#include "gradus/server/session/memory_budget.h"

namespace gradus::rpc {

// A longer message could overflow the client's limit on metadata, and arrive as another error.
inline constexpr size_t kLongestMessage = 1024;

inline std::string ShortMessage(const absl::Status& status) {
  return std::string(status.message().substr(0, kLongestMessage));
}

// A call may hold this much without asking the budget for transfers. The limit on calls bounds the
// sum.
inline constexpr size_t kSmallTransfer = size_t{32} << 10;

// What a handler ends with when its stream has broken. No one is there to read it.
inline absl::Status ClientLeft() { return absl::CancelledError("the client went away"); }

// Every tag in a completion queue is one of these.
class Completion {
 public:
  // Gives the tag for gRPC. The atomic orders all that came before the tag was given out before all
  // that its completion does. gRPC's own locks do so too, but ThreadSanitizer cannot see them.
  void* Tag() {
    given_out_.store(true, std::memory_order_release);
    return this;
  }
  static void Complete(void* tag, bool ok) {
    auto* completion = static_cast<Completion*>(tag);
    completion->given_out_.load(std::memory_order_acquire);
    completion->OnComplete(ok);
  }

 protected:
  ~Completion() = default;

 private:
  virtual void OnComplete(bool ok) = 0;

  std::atomic<bool> given_out_ = false;
};

// Awaiting this calls `start` with a tag, and gives the `ok` with which that tag completes.
template <class Start>
class Operation final : public Completion {
 public:
  explicit Operation(Start start) : start_(std::move(start)) {}

  bool await_ready() const noexcept { return false; }
  void await_suspend(std::coroutine_handle<> caller) {
    caller_ = caller;
    // Another thread may end this operation's life before the call returns, so it is made from a
    // copy.
    const Start start = start_;
    start(Tag());
  }
  bool await_resume() const noexcept { return ok_; }

 private:
  void OnComplete(bool ok) override {
    ok_ = ok;
    caller_.resume();
  }

  Start start_;
  std::coroutine_handle<> caller_;
  bool ok_ = false;
};

// The messages of one call, of any of the four kinds. It takes one operation at a time.
class Stream final : private Completion {
 public:
  explicit Stream(size_t max_message_bytes) : max_message_bytes_(max_message_bytes) {}

  // Waits for a client to begin a call. It gives false if the server is shutting down.
  async::Task<bool> Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue);

  // Such as "/gradus.v1.OptimizerService/Step".
  const std::string& method() const { return context_.method(); }
  std::optional<std::string_view> Header(const char* name) const;
  // A stop is requested when the call has ended, as when its client has cancelled it.
  std::stop_token ended() const { return ended_.get_token(); }

  // Gives the call a share of `transfers`, in which each large message is counted before it is
  // parsed. While the share holds anything, the client may stall for only so long.
  session::MemoryBudget::Share& Admit(session::MemoryBudget& transfers,
                                      async::Clock::duration stall_timeout);
  // Limits the wait of the next read.
  void SetIdleTimeout(async::Clock::duration timeout) { idle_timeout_ = timeout; }
  // Any thread may call this.
  void CutIfOverdue(async::Clock::time_point now);

  // These give false when the client has no more to send, or has left.
  async::Task<absl::StatusOr<bool>> Read(google::protobuf::Message& message);
  async::Task<absl::StatusOr<bool>> Read(wire::RequestFrame& frame);
  // After Read has given false, this refuses if that was because the client left.
  async::Task<absl::Status> CheckClientIsThere();

  async::Task<absl::Status> Write(const google::protobuf::Message& message);
  async::Task<absl::Status> Write(wire::ResponseFrame& frame);
  // Finish sends this message together with the status, if that is OK.
  absl::Status WriteLast(const google::protobuf::Message& message);
  absl::Status WriteLast(wire::ResponseFrame& frame);

  // This is the one place where an error becomes a gRPC status, with its reason in the trailers. It
  // returns when gRPC has finished with the call, and gives whether the status was sent.
  async::Task<bool> Finish(absl::Status status);

 private:
  // gRPC calls this once, when the call has ended.
  void OnComplete(bool ok) override;
  async::Task<absl::StatusOr<bool>> Receive(const google::protobuf::Descriptor& type);
  void StartClock(std::optional<async::Clock::duration> timeout = std::nullopt);
  void StopClock() {
    overdue_at_.store(async::Clock::time_point::max(), std::memory_order_relaxed);
  }
  async::Task<absl::Status> Send();

  const size_t max_message_bytes_;
  std::optional<session::MemoryBudget::Share> memory_;
  async::Clock::duration stall_timeout_{};
  std::optional<async::Clock::duration> idle_timeout_;
  std::atomic<async::Clock::time_point> overdue_at_ = async::Clock::time_point::max();
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  bool has_last_message_ = false;
  std::stop_source ended_;
  // Of the end of the call and the end of Finish, whichever comes second lets Finish return.
  std::atomic<bool> rendezvous_ = false;
  void* finisher_ = nullptr;
};

}  // namespace gradus::rpc
