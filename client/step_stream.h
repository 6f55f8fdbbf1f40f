#pragma once

#include "gradus/client/connection.h"

namespace gradus::internal {

// An open StreamSteps call, with messages whose buffers last from step to step.
class StepStream {
 public:
  StepStream(Connection& connection, const std::string& session_id) {
    Route(context_, session_id);
    call_ = connection.stub().StreamSteps(&context_);
  }
  ~StepStream() {
    if (!call_) return;
    context_.TryCancel();
    call_->Finish();
  }

  bool Write() { return call_->Write(request); }
  bool Read() { return call_->Read(&response); }

  // Why a read or a write failed. The stream is of no use afterwards.
  absl::Status Fault() {
    const absl::Status status = StatusOf(std::exchange(call_, nullptr)->Finish(), context_);
    return status.ok() ? absl::UnavailableError("the stream ended before the reply") : status;
  }

  v1::StepRequest request;
  v1::StepResponse response;

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StepRequest, v1::StepResponse>> call_;
};

}  // namespace gradus::internal
