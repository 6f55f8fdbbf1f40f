#include "gradus/server/rpc/stream.h"

#include <grpcpp/support/proto_buffer_reader.h>
#include <spdlog/spdlog.h>

#include "gradus/server/rpc/convert/parsed_size.h"
#include "gradus/server/session/state/retry_window.h"

namespace gradus::rpc {
namespace {

absl::Status NotProtobuf(const google::protobuf::Message& message) {
  return core::Error(core::kBadRequest, "a message is not a valid {}",
                     std::string(message.GetDescriptor()->name()));
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace

async::Task<bool> Stream::Accept(grpc::AsyncGenericService& service,
                                 grpc::ServerCompletionQueue& queue) {
  // gRPC delivers this tag only if the call begins.
  context_.AsyncNotifyWhenDone(Tag());
  Operation request(
      [&, this](void* tag) { service.RequestCall(&context_, &stream_, &queue, &queue, tag); });
  co_return co_await request;
}

void Stream::OnComplete(bool /*ok*/) {
  ended_.request_stop();
  if (rendezvous_.exchange(true)) Complete(finisher_, true);
}

std::optional<std::string_view> Stream::Header(const char* name) const {
  const auto header = context_.client_metadata().find(name);
  if (header == context_.client_metadata().end()) return std::nullopt;
  return std::string_view(header->second.data(), header->second.size());
}

session::MemoryBudget::Share& Stream::Admit(session::MemoryBudget& transfers,
                                            async::Clock::duration stall_timeout) {
  stall_timeout_ = stall_timeout;
  return memory_.emplace(transfers);
}

void Stream::StartClock(std::optional<async::Clock::duration> timeout) {
  if (memory_ && memory_->bytes() > 0) timeout = stall_timeout_;
  if (timeout) overdue_at_.store(async::Clock::now() + *timeout, std::memory_order_relaxed);
}

void Stream::CutIfOverdue(async::Clock::time_point now) {
  if (now > overdue_at_.load(std::memory_order_relaxed)) context_.TryCancel();
}

async::Task<absl::StatusOr<bool>> Stream::Receive(const google::protobuf::Descriptor& type) {
  StartClock(std::exchange(idle_timeout_, std::nullopt));
  Operation read([this](void* tag) { stream_.Read(&incoming_, tag); });
  const bool received = co_await read;
  StopClock();
  const size_t size = incoming_.Length();
  if (received && size > max_message_bytes_) {
    co_return core::Error(
        core::kOverLimit,
        "a message has {} bytes, which is larger than max-message allows; the server's limit is {}",
        size, max_message_bytes_);
  }
  if (!received || size <= kSmallTransfer) co_return received;
  if (!memory_)
    co_return core::Error(core::kBadRequest, "a message of {} bytes is no health check", size);
  GRADUS_CO_ASSIGN_OR_RETURN(const size_t parsed, ParsedSize(incoming_, type));
  // What is parsed is then copied once, but that is no reason to refuse a message that fits.
  const size_t bytes = std::max(parsed, std::min(2 * parsed, memory_->limit()));
  GRADUS_CO_RETURN_IF_ERROR(co_await memory_->Reserve(bytes, /*may_wait=*/true, ended()));
  co_return true;
}

async::Task<absl::StatusOr<bool>> Stream::Read(google::protobuf::Message& message) {
  GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(*message.GetDescriptor()));
  if (!received) co_return false;
  if (!wire::Parse(incoming_, message).ok()) co_return NotProtobuf(message);
  co_return true;
}

async::Task<absl::StatusOr<bool>> Stream::Read(wire::RequestFrame& frame) {
  GRADUS_CO_ASSIGN_OR_RETURN(const bool received, co_await Receive(*v1::StepRequest::descriptor()));
  if (!received) co_return false;
  if (!frame.ReadFrom(incoming_).ok()) co_return NotProtobuf(frame.message);
  co_return true;
}

// A failed read may be reported before the end of the call is, but nothing can be sent on a call
// that has been cancelled.
async::Task<absl::Status> Stream::CheckClientIsThere() {
  Operation send([this](void* tag) { stream_.SendInitialMetadata(tag); });
  const bool sent = co_await send;
  co_return sent && !ended_.stop_requested() ? absl::OkStatus() : ClientLeft();
}

async::Task<absl::Status> Stream::Send() {
  Operation write([this](void* tag) { stream_.Write(outgoing_, tag); });
  StartClock();
  const bool written = co_await write;
  StopClock();
  outgoing_.Clear();
  co_return written ? absl::OkStatus() : ClientLeft();
}

async::Task<absl::Status> Stream::Write(const google::protobuf::Message& message) {
  GRADUS_CO_RETURN_IF_ERROR(FromGrpc(wire::Serialize(message, outgoing_)));
  co_return co_await Send();
}

async::Task<absl::Status> Stream::Write(wire::ResponseFrame& frame) {
  GRADUS_CO_RETURN_IF_ERROR(FromGrpc(frame.WriteTo(outgoing_)));
  co_return co_await Send();
}

absl::Status Stream::WriteLast(const google::protobuf::Message& message) {
  has_last_message_ = true;
  return FromGrpc(wire::Serialize(message, outgoing_));
}

absl::Status Stream::WriteLast(wire::ResponseFrame& frame) {
  has_last_message_ = true;
  return FromGrpc(frame.WriteTo(outgoing_));
}

async::Task<bool> Stream::Finish(absl::Status status) {
  incoming_.Clear();
  if (memory_) memory_->Set(outgoing_.Length() > kSmallTransfer ? outgoing_.Length() : 0);
  StartClock();
  const grpc::Status verdict(static_cast<grpc::StatusCode>(status.code()), ShortMessage(status));
  if (!status.ok()) {
    const std::string reason = core::ReasonName(status);
    spdlog::debug("refused a call: {}: {}", reason, verdict.error_message());
    // A reason marks the server's own verdict. A cut stream is not one, and clients retry it.
    if (!absl::IsCancelled(status)) {
      context_.AddTrailingMetadata("gradus-reason", reason);
      // If the client is still sending, a proxy passes on these trailers but replaces the status.
      context_.AddTrailingMetadata("gradus-code", std::to_string(verdict.error_code()));
      context_.AddTrailingMetadata("gradus-message-bin", verdict.error_message());
    }
    if (const auto step = session::ExpectedStep(status))
      context_.AddTrailingMetadata("gradus-expected-step", std::to_string(*step));
  }
  Operation finish([&, this](void* tag) {
    if (verdict.ok() && has_last_message_) {
      stream_.WriteAndFinish(outgoing_, {}, verdict, tag);
    } else {
      stream_.Finish(verdict, tag);
    }
  });
  const bool sent = co_await finish;
  Operation end([this](void* tag) {
    finisher_ = tag;
    if (rendezvous_.exchange(true)) Complete(finisher_, true);
  });
  co_await end;
  co_return sent;
}

}  // namespace gradus::rpc
