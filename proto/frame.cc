#include "gradus/proto/frame.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <string>

namespace gradus::wire {
namespace {

using google::protobuf::Message;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using google::protobuf::io::StringOutputStream;

uint32_t LengthDelimitedTag(int field) {
  return static_cast<uint32_t>(field) << kWireTypeBits | kLengthDelimited;
}

Message& MutableChild(Message& message, int field) {
  return *message.GetReflection()->MutableMessage(
      &message, message.GetDescriptor()->FindFieldByNumber(field));
}

// Encodes all that comes before the payload. At each level, the field that leads to the payload is
// written last and only once, because some parsers do not merge a message that comes in two parts.
std::string EncodePrefix(Message& message, Path path, size_t payload_size) {
  std::string inner;
  if (path.size() > 1)
    inner = EncodePrefix(MutableChild(message, path[0]), path.subspan(1), payload_size);
  message.GetReflection()->ClearField(&message,
                                      message.GetDescriptor()->FindFieldByNumber(path[0]));
  std::string bytes = message.SerializeAsString();
  {
    StringOutputStream sink(&bytes);
    CodedOutputStream out(&sink);
    out.WriteTag(LengthDelimitedTag(path[0]));
    out.WriteVarint64(inner.size() + payload_size);
  }
  return bytes + inner;
}

// Reads the length of a field, and checks that the enclosing message has room for it.
bool ReadLength(CodedInputStream& in, int& length) {
  return in.ReadVarintSizeAsInt(&length) && length <= in.BytesUntilLimit();
}

bool CopyBytes(CodedInputStream& in, int length, CodedOutputStream& out) {
  std::string bytes;
  if (!in.ReadString(&bytes, length)) return false;
  out.WriteString(bytes);
  return true;
}

// Copies the field whose tag has just been read. A group's start and end count as fields of their
// own, and `open_groups` follows them. Protobuf checks that they match when it parses the copy.
bool CopyField(CodedInputStream& in, uint32_t tag, int& open_groups, CodedOutputStream& out) {
  out.WriteTag(tag);
  uint64_t number = 0;
  int length = 0;
  switch (WireTypeOf(tag)) {
    case kVarint:
      if (!in.ReadVarint64(&number)) return false;
      out.WriteVarint64(number);
      return true;
    case kLengthDelimited:
      if (!ReadLength(in, length)) return false;
      out.WriteVarint32(length);
      return CopyBytes(in, length, out);
    case kFixed64:
      return CopyBytes(in, sizeof(uint64_t), out);
    case kFixed32:
      return CopyBytes(in, sizeof(uint32_t), out);
    case kStartGroup:
      ++open_groups;
      return true;
    case kEndGroup:
      return open_groups-- > 0;
    default:
      return false;
  }
}

// A range of bytes in an encoded message.
struct Extent {
  size_t begin = 0;
  size_t size = 0;
};

// Parses all but the payload into `message`, and notes where the payload is.
bool ParseAroundPayload(CodedInputStream& in, Path path, Message& message, Extent& payload) {
  std::string other_fields;
  {
    StringOutputStream sink(&other_fields);
    CodedOutputStream out(&sink);
    int open_groups = 0;
    for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
      int length = 0;
      if (tag != LengthDelimitedTag(path[0]) || open_groups > 0) {
        if (!CopyField(in, tag, open_groups, out)) return false;
      } else if (!ReadLength(in, length)) {
        return false;
      } else if (path.size() == 1) {
        payload = {static_cast<size_t>(in.CurrentPosition()), static_cast<size_t>(length)};
        if (!in.Skip(length)) return false;
      } else {
        const CodedInputStream::Limit outer = in.PushLimit(length);
        if (!ParseAroundPayload(in, path.subspan(1), MutableChild(message, path[0]), payload))
          return false;
        in.PopLimit(outer);
      }
    }
  }
  return in.ConsumedEntireMessage() && message.MergeFromString(other_fields);
}

bool ParseLarge(grpc::ByteBuffer& buffer, Path path, Message& message, ReceivedPayload& payload) {
  if (buffer.Length() > INT_MAX || !buffer.Dump(&payload.slices).ok()) return false;
  message.Clear();
  grpc::ProtoBufferReader reader(&buffer);
  CodedInputStream in(&reader);
  static_cast<void>(in.PushLimit(static_cast<int>(buffer.Length())));
  Extent left;  // The part of the payload that lies in the slices still to come.
  if (!ParseAroundPayload(in, path, message, left)) return false;
  for (const grpc::Slice& slice : payload.slices) {
    const std::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
    const size_t skipped = std::min(left.begin, bytes.size());
    const std::string_view part = bytes.substr(skipped, left.size);
    left = {left.begin - skipped, left.size - part.size()};
    if (!part.empty()) payload.parts.push_back(part);
  }
  return true;
}

grpc::Status FinishParsing(bool parsed, grpc::ByteBuffer& buffer) {
  buffer.Clear();
  if (parsed) return grpc::Status::OK;
  return {grpc::StatusCode::INTERNAL, "the message is not valid protobuf"};
}

}  // namespace

grpc::Status Parse(grpc::ByteBuffer& buffer, Message& message) {
  bool parsed = false;
  if (grpc::ProtoBufferReader reader(&buffer); reader.status().ok())
    parsed = message.ParseFromZeroCopyStream(&reader);
  return FinishParsing(parsed, buffer);
}

grpc::Status Serialize(const Message& message, grpc::ByteBuffer& buffer) {
  const size_t size = message.ByteSizeLong();
  if (size > INT_MAX) return {grpc::StatusCode::INTERNAL, "the message is too large for protobuf"};
  grpc::Slice whole(size);
  static_cast<void>(message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(whole.begin())));
  grpc::ByteBuffer(&whole, 1).Swap(&buffer);
  return grpc::Status::OK;
}

grpc::Status ParseFrame(grpc::ByteBuffer& buffer, Path path, Message& message,
                        ReceivedPayload& payload) {
  payload.parts.clear();
  payload.slices.clear();
  if (buffer.Length() < kSmallPayload) return Parse(buffer, message);
  return FinishParsing(ParseLarge(buffer, path, message, payload), buffer);
}

grpc::Status SerializeFrame(Message& message, Path path, grpc::Slice payload,
                            grpc::ByteBuffer& buffer) {
  if (payload.size() == 0) return Serialize(message, buffer);
  const std::array slices{grpc::Slice(EncodePrefix(message, path, payload.size())),
                          std::move(payload)};
  grpc::ByteBuffer(slices.data(), slices.size()).Swap(&buffer);
  return grpc::Status::OK;
}

}  // namespace gradus::wire
