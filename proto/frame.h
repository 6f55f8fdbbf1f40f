// Step messages whose payload is not copied through protobuf, which would double the cost of a
// large step. The bytes on the wire are those of the ordinary message. Both ends of StreamSteps use
// this.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <array>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "gradus/v1/step.pb.h"

namespace gradus::wire {

// In protobuf's encoding, a field starts with a tag: its number, then three bits of wire type.
inline constexpr int kWireTypeBits = 3;
enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5,
};
inline WireType WireTypeOf(uint32_t tag) {
  return static_cast<WireType>(tag & ((1U << kWireTypeBits) - 1));
}

// Below this size, copying a payload is cheaper than keeping it apart from its message.
inline constexpr size_t kSmallPayload = size_t{16} << 10;

// The field numbers that lead from a message down to the `raw` of its vector.
using Path = std::span<const int>;
inline constexpr std::array kGradientPath{int{v1::StepRequest::kGradientFieldNumber},
                                          int{v1::Vector::kRawFieldNumber}};
inline constexpr std::array kPointPath{int{v1::StepResponse::kNextFieldNumber},
                                       int{v1::Query::kPointFieldNumber},
                                       int{v1::Vector::kRawFieldNumber}};

// The payload of a received message, left where gRPC put it.
struct ReceivedPayload {
  std::vector<grpc::Slice> slices;      // These keep the memory of `parts` alive.
  std::vector<std::string_view> parts;  // Empty if the payload was parsed into the message.
};

// Whole messages, with no payload held apart. Parse empties `buffer`, and Serialize replaces its
// contents.
grpc::Status Parse(grpc::ByteBuffer& buffer, google::protobuf::Message& message);
grpc::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& buffer);

// The two halves of Frame that do not depend on the type of the message.
grpc::Status ParseFrame(grpc::ByteBuffer& buffer, Path path, google::protobuf::Message& message,
                        ReceivedPayload& payload);
grpc::Status SerializeFrame(google::protobuf::Message& message, Path path, grpc::Slice payload,
                            grpc::ByteBuffer& buffer);

// A message with the `raw` of its vector held beside it. A frame can be used again and again.
template <class Message, const auto& kPath>
class Frame {
 public:
  Message message;
  // The payload to send. If it is empty, `message` is sent as it is.
  grpc::Slice outgoing;

  // Gives the bytes of `vector.raw`, in order, where `vector` is that of the message just read.
  // They stay valid until the next call of ReadFrom, or until `message` changes.
  std::span<const std::string_view> Raw(const v1::Vector& vector) {
    if (received_.parts.empty()) received_.parts.emplace_back(vector.raw());
    return received_.parts;
  }

  // Replaces `message` with the one in `buffer`, and empties `buffer`. A large payload is left out
  // of `message`, so always read it through Raw.
  grpc::Status ReadFrom(grpc::ByteBuffer& buffer) {
    return ParseFrame(buffer, kPath, message, received_);
  }

  // Gives back the memory of the latest message, which reading another would keep for reuse.
  void Release() {
    Message().Swap(&message);
    received_ = {};
  }

  // Replaces the contents of `buffer` with `message` and `outgoing`. If there is a payload, this
  // empties `outgoing` and clears the sub-message that leads to it.
  grpc::Status WriteTo(grpc::ByteBuffer& buffer) {
    return SerializeFrame(message, kPath, std::exchange(outgoing, {}), buffer);
  }

 private:
  ReceivedPayload received_;
};

using RequestFrame = Frame<v1::StepRequest, kGradientPath>;
using ResponseFrame = Frame<v1::StepResponse, kPointPath>;

}  // namespace gradus::wire

// Lets gRPC's typed streams carry frames.
template <class Message, const auto& kPath>
class grpc::SerializationTraits<gradus::wire::Frame<Message, kPath>, void> {
 public:
  using Frame = gradus::wire::Frame<Message, kPath>;

  static Status Serialize(const Frame& frame, ByteBuffer* buffer, bool* own_buffer) {
    *own_buffer = true;
    return const_cast<Frame&>(frame).WriteTo(*buffer);
  }
  static Status Deserialize(ByteBuffer* buffer, Frame* frame) { return frame->ReadFrom(*buffer); }
};
