#pragma once

#include <atomic>
#include <memory>

#include "gradus/client/connection.h"
#include "gradus/proto/frame.h"

namespace gradus::internal {

// An open StreamSteps call, with messages whose buffers last from step to step.
class StepStream {
 public:
  StepStream(Connection& connection, const std::string& session_id);
  // Returns only once gRPC has let go of every gradient.
  ~StepStream();

  // Sends `request` with this gradient, in chunks. gRPC reads large ones in place, so the bytes
  // must stay until the reply has come or the stream is destroyed.
  bool Write(std::string_view gradient, v1::DataType type);
  bool Read() { return call_->Read(&response); }

  // Why a read or a write failed. The stream is of no use afterwards.
  absl::Status Fault();

  wire::RequestFrame request;
  wire::ResponseFrame response;

 private:
  std::atomic<int> lent_ = 0;  // Chunks that gRPC still points to.
  std::unique_ptr<grpc::ClientContext> context_ = std::make_unique<grpc::ClientContext>();
  std::unique_ptr<grpc::ClientReaderWriter<wire::RequestFrame, wire::ResponseFrame>> call_;
};

}  // namespace gradus::internal
