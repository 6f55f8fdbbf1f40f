// Step messages whose payload is not copied through protobuf, which would double the cost of a
// large step. The bytes on the wire are those of the ordinary message. Both ends of StreamSteps use
// this.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "gradus/v1/step.pb.h"

namespace gradus::wire {

// Below this, a copy is cheaper than the bookkeeping.
inline constexpr size_t kSmallPayload = size_t{16} << 10;

// Field numbers from a message down to the `raw` of its vector.
using Path = std::span<const int>;
inline constexpr std::array kGradientPath{int{v1::StepRequest::kGradientFieldNumber},
                                          int{v1::Vector::kRawFieldNumber}};
inline constexpr std::array kPointPath{int{v1::StepResponse::kNextFieldNumber},
                                       int{v1::Query::kPointFieldNumber},
                                       int{v1::Vector::kRawFieldNumber}};

// A message with its `raw` held beside it.
class FrameBase {
 public:
  // To send. It is taken, along with the sub-messages that lead to it.
  grpc::Slice outgoing;

  // The `raw` of `vector`, which is that of the message just received, as it lies in gRPC's
  // buffers.
  std::span<const std::string_view> Raw(const v1::Vector& vector) {
    if (parts_.empty()) parts_.emplace_back(vector.raw());
    return parts_;
  }

  grpc::Status Write(google::protobuf::Message& message, Path path, grpc::ByteBuffer& buffer);
  grpc::Status Read(grpc::ByteBuffer& buffer, Path path, google::protobuf::Message& message);

 private:
  std::vector<grpc::Slice> slices_;
  std::vector<std::string_view> parts_;
};

template <class Message, const auto& kPath>
struct Frame : FrameBase {
  Message message;
};

using RequestFrame = Frame<v1::StepRequest, kGradientPath>;
using ResponseFrame = Frame<v1::StepResponse, kPointPath>;

}  // namespace gradus::wire

template <class Message, const auto& kPath>
class grpc::SerializationTraits<gradus::wire::Frame<Message, kPath>, void> {
 public:
  using Frame = gradus::wire::Frame<Message, kPath>;

  static Status Serialize(const Frame& frame, ByteBuffer* buffer, bool* own_buffer) {
    *own_buffer = true;
    auto& taken = const_cast<Frame&>(frame);
    return taken.Write(taken.message, kPath, *buffer);
  }
  static Status Deserialize(ByteBuffer* buffer, Frame* frame) {
    return frame->Read(*buffer, kPath, frame->message);
  }
};
