#include "gradus/client/step_stream.h"

#include <thread>

namespace gradus::internal {

StepStream::StepStream(Connection& connection, const std::string& session_id) {
  connection.AddMetadata(*context_, session_id);
  context_->AddMetadata("gradus-reopens",
                        "1");  // The server then closes the stream when it is idle.
  call_ = grpc::GenericStub(connection.channel())
              .PrepareCall(context_.get(), "/gradus.v1.OptimizerService/StreamSteps", queue_.get());
  call_->StartCall(queue_.tag());
  started_ = queue_.Wait();
}

StepStream::~StepStream() {
  if (call_) {
    context_->TryCancel();
    Finish();
  }
  context_.reset();
  while (borrowed_chunks_ > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

bool StepStream::Write(std::string_view gradient, v1::DataType type) {
  if (!started_) return false;
  do {
    const std::string_view chunk = gradient.substr(0, kChunkBytes);
    gradient.remove_prefix(chunk.size());
    v1::Vector& vector = *request.message.mutable_gradient();
    vector.set_raw_type(type);
    vector.set_more(!gradient.empty());
    if (chunk.size() < wire::kSmallPayload) {
      vector.mutable_raw()->assign(chunk);
    } else {
      ++borrowed_chunks_;
      request.outgoing = grpc::Slice(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* count) { --*static_cast<std::atomic<int>*>(count); }, &borrowed_chunks_);
    }
    if (!WriteRequest()) return false;
  } while (!gradient.empty());
  return true;
}

bool StepStream::WriteRequest() {
  grpc::ByteBuffer buffer;
  if (!CheckCoding(request.WriteTo(buffer))) return false;
  request.message.Clear();
  call_->Write(buffer, queue_.tag());
  return queue_.Wait();
}

bool StepStream::Read() {
  grpc::ByteBuffer buffer;
  call_->Read(&buffer, queue_.tag());
  return queue_.Wait() && CheckCoding(response.ReadFrom(buffer));
}

bool StepStream::CheckCoding(const grpc::Status& coding) {
  if (coding.ok()) return true;
  coding_error_ = coding;
  context_->TryCancel();
  return false;
}

absl::Status StepStream::FinishAfterFailure() {
  const grpc::Status ending = Finish();
  if (!coding_error_.ok()) return StatusOf(coding_error_, *context_);
  if (ending.ok()) return absl::UnavailableError("the stream ended before the reply");
  return StatusOf(ending, *context_);
}

grpc::Status StepStream::Finish() {
  grpc::Status ending;
  call_->Finish(&ending, queue_.tag());
  queue_.Wait();
  call_.reset();
  return ending;
}

}  // namespace gradus::internal
