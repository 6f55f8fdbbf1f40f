#include "gradus/client/step_stream.h"

#include <thread>

#include "gradus/client/chunks.h"

namespace gradus::internal {

StepStream::StepStream(Connection& connection, const std::string& session_id) {
  const grpc::internal::RpcMethod method("/gradus.v1.OptimizerService/StreamSteps",
                                         grpc::internal::RpcMethod::BIDI_STREAMING);
  connection.Prepare(*context_, session_id);
  call_.reset(
      grpc::internal::ClientReaderWriterFactory<wire::RequestFrame, wire::ResponseFrame>::Create(
          connection.channel().get(), method, context_.get()));
}

StepStream::~StepStream() {
  if (call_) {
    context_->TryCancel();
    call_->Finish();
  }
  call_.reset();
  context_.reset();
  while (lent_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool StepStream::Write(std::string_view gradient, v1::DataType type) {
  do {
    const std::string_view chunk = gradient.substr(0, kChunkBytes);
    gradient.remove_prefix(chunk.size());
    v1::Vector& vector = *request.message.mutable_gradient();
    vector.set_raw_type(type);
    vector.set_more(!gradient.empty());
    if (chunk.size() < wire::kSmallPayload) {
      vector.mutable_raw()->assign(chunk);
    } else {
      ++lent_;
      request.outgoing = grpc::Slice(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* lent) { --*static_cast<std::atomic<int>*>(lent); }, &lent_);
    }
    const bool written = call_->Write(request);
    request.message.Clear();
    request.outgoing = {};
    if (!written) return false;
  } while (!gradient.empty());
  return true;
}

absl::Status StepStream::Fault() {
  const grpc::Status ending = std::exchange(call_, nullptr)->Finish();
  if (ending.ok()) return absl::UnavailableError("the stream ended before the reply");
  return StatusOf(ending, *context_);
}

}  // namespace gradus::internal
