#include "gradus/proto/frame.h"

#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/completion_queue.h>
#include <gtest/gtest.h>

#include <string>

namespace gradus::wire {
namespace {

// The expected bytes and messages are those of protobuf's own encoder and parser.
class Frames : public ::testing::Test {
 protected:
  Frames() {
    for (size_t i = 0; i < 2 * kSmallPayload; ++i) payload_ += static_cast<char>(i % 251);
    plain_.set_session_id("id");
    plain_.set_step(300);
    plain_.set_value(0.5);
    plain_.mutable_gradient()->set_raw_type(v1::DATA_TYPE_FLOAT32);
  }

  // A buffer of two slices, which meet after `cut` bytes.
  static grpc::ByteBuffer BufferOf(const std::string& bytes, size_t cut) {
    const std::array slices{grpc::Slice(bytes.substr(0, cut)), grpc::Slice(bytes.substr(cut))};
    return {slices.data(), slices.size()};
  }

  static std::string JoinedPayload(RequestFrame& frame) {
    std::string joined;
    for (const std::string_view part : frame.Raw(frame.message.gradient())) joined += part;
    return joined;
  }

  grpc::CompletionQueue starts_grpc_;
  std::string payload_;
  v1::StepRequest plain_;
};

TEST_F(Frames, WriteWhatProtobufReads) {
  for (const std::string& payload : {std::string(), payload_}) {
    RequestFrame frame;
    frame.message = plain_;
    frame.outgoing = grpc::Slice(payload);
    grpc::ByteBuffer buffer;
    ASSERT_TRUE(frame.WriteTo(buffer).ok());
    grpc::Slice whole;
    ASSERT_TRUE(buffer.DumpToSingleSlice(&whole).ok());
    v1::StepRequest parsed;
    ASSERT_TRUE(parsed.ParseFromArray(whole.begin(), static_cast<int>(whole.size())));
    plain_.mutable_gradient()->set_raw(payload);
    EXPECT_EQ(parsed.SerializeAsString(), plain_.SerializeAsString());
  }
}

TEST_F(Frames, NeverCopyALargePayload) {
  RequestFrame sent;
  sent.outgoing = grpc::Slice(payload_.data(), payload_.size(), grpc::Slice::STATIC_SLICE);
  grpc::ByteBuffer buffer;
  ASSERT_TRUE(sent.WriteTo(buffer).ok());
  RequestFrame received;
  ASSERT_TRUE(received.ReadFrom(buffer).ok());
  const auto parts = received.Raw(received.message.gradient());
  ASSERT_EQ(parts.size(), 1);
  EXPECT_EQ(static_cast<const void*>(parts[0].data()), payload_.data());
  EXPECT_EQ(parts[0].size(), payload_.size());
}

TEST_F(Frames, KeepUnknownFieldsOfEveryWireType) {
  auto& unknown = *v1::StepRequest::GetReflection()->MutableUnknownFields(&plain_);
  unknown.AddVarint(100, UINT64_MAX);
  unknown.AddFixed32(101, 7);
  unknown.AddFixed64(102, 8);
  // Inside a group, the gradient's field number means something else.
  unknown.AddGroup(103)->AddLengthDelimited(v1::StepRequest::kGradientFieldNumber, "other");
  const std::string without_payload = plain_.SerializeAsString();
  plain_.mutable_gradient()->set_raw(payload_);
  const std::string bytes = plain_.SerializeAsString();

  RequestFrame frame;
  for (const size_t cut : {size_t{1}, size_t{9}, kSmallPayload, bytes.size() - 3}) {
    grpc::ByteBuffer buffer = BufferOf(bytes, cut);
    ASSERT_TRUE(frame.ReadFrom(buffer).ok()) << cut;
    EXPECT_EQ(frame.message.SerializeAsString(), without_payload) << cut;
    EXPECT_EQ(JoinedPayload(frame), payload_) << cut;
  }
}

TEST_F(Frames, RefuseTheTruncationsThatProtobufRefuses) {
  for (const std::string& payload : {std::string("tiny"), payload_}) {
    plain_.mutable_gradient()->set_raw(payload);
    const std::string bytes = plain_.SerializeAsString();
    for (size_t missing = 0; missing < 20; ++missing) {
      const std::string truncated = bytes.substr(0, bytes.size() - missing);
      grpc::ByteBuffer buffer = BufferOf(truncated, 1);
      EXPECT_EQ(RequestFrame().ReadFrom(buffer).ok(), v1::StepRequest().ParseFromString(truncated))
          << missing;
    }
  }
}

}  // namespace
}  // namespace gradus::wire
