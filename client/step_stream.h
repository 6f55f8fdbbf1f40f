// This header is private to the library, so that users' builds need not read gRPC's headers.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <memory>

#include "gradus/client/connection.h"
#include "gradus/proto/frame.h"

namespace gradus::internal {

// An open StreamSteps call. Its messages keep their buffers from step to step.
class StepStream {
 public:
  StepStream(Connection& connection, const std::string& session_id);
  // Returns only once gRPC has let go of every gradient.
  ~StepStream();

  // Sends `request` with this gradient, in chunks. gRPC reads large chunks in place, so the bytes
  // must stay until the reply has come or the stream is destroyed.
  bool Write(std::string_view gradient, v1::DataType type);
  // Reads the next message into `response`.
  bool Read();

  // Ends the call after a read or a write has failed, and says why it failed. The stream cannot be
  // used afterwards.
  absl::Status FinishAfterFailure();

  wire::RequestFrame request;
  wire::ResponseFrame response;

 private:
  bool WriteRequest();
  // Cancels the call unless `coding`, the result of encoding or decoding a message, is OK.
  bool CheckCoding(const grpc::Status& coding);
  grpc::Status Finish();

  std::atomic<int> borrowed_chunks_ = 0;  // How many of the caller's chunks gRPC still points to.
  BlockingQueue queue_;
  std::unique_ptr<grpc::ClientContext> context_ = std::make_unique<grpc::ClientContext>();
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;  // Null once it has finished.
  bool started_ = false;
  grpc::Status coding_error_;
};

}  // namespace gradus::internal
