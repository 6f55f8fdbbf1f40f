#include "gradus/proto/frame.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <memory>

namespace gradus::wire {
namespace {

using google::protobuf::Message;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using google::protobuf::io::StringOutputStream;

uint32_t TagOf(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

Message* Child(Message& message, int field) {
  return message.GetReflection()->MutableMessage(&message,
                                                 message.GetDescriptor()->FindFieldByNumber(field));
}

// All that comes before the payload. At each level the field that leads to it is put last, and only
// once: some parsers do not merge a message that comes in two parts.
std::string Prefix(Message& message, Path path, size_t payload) {
  std::string inner;
  if (path.size() > 1) inner = Prefix(*Child(message, path[0]), path.subspan(1), payload);
  message.GetReflection()->ClearField(&message,
                                      message.GetDescriptor()->FindFieldByNumber(path[0]));
  std::string bytes = message.SerializeAsString();
  {
    StringOutputStream sink(&bytes);
    CodedOutputStream out(&sink);
    out.WriteTag(TagOf(path[0]));
    out.WriteVarint64(inner.size() + payload);
  }
  return bytes + inner;
}

struct Extent {
  size_t begin = 0;
  size_t size = 0;
};

// Parses all but the payload into `message`, and notes where that is.
bool ParseAround(CodedInputStream& in, Path path, Message& message, Extent& payload) {
  std::string others;
  {
    StringOutputStream sink(&others);
    CodedOutputStream out(&sink);
    for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
      int length = 0;
      if (tag != TagOf(path[0])) {
        if (!WireFormatLite::SkipField(&in, tag, &out)) return false;
      } else if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) {
        return false;
      } else if (path.size() == 1) {
        payload = {static_cast<size_t>(in.CurrentPosition()), static_cast<size_t>(length)};
        in.Skip(length);
      } else {
        const CodedInputStream::Limit outer = in.PushLimit(length);
        if (!ParseAround(in, path.subspan(1), *Child(message, path[0]), payload)) return false;
        in.PopLimit(outer);
      }
    }
  }
  return in.ConsumedEntireMessage() && message.MergeFromString(others);
}

}  // namespace

grpc::Status FrameBase::Write(Message& message, Path path, grpc::ByteBuffer& buffer) {
  if (outgoing.size() == 0) {
    bool own_buffer = false;
    return grpc::SerializationTraits<Message>::Serialize(message, &buffer, &own_buffer);
  }
  const std::array slices{grpc::Slice(Prefix(message, path, outgoing.size())),
                          std::exchange(outgoing, {})};
  grpc::ByteBuffer whole(slices.data(), slices.size());
  buffer.Swap(&whole);
  return grpc::Status::OK;
}

grpc::Status FrameBase::Read(grpc::ByteBuffer& buffer, Path path, Message& message) {
  parts_.clear();
  slices_.clear();
  if (buffer.Length() < kSmallPayload)
    return grpc::SerializationTraits<Message>::Deserialize(&buffer, &message);

  message.Clear();
  Extent payload;
  bool parsed = buffer.Dump(&slices_).ok();
  {
    grpc::ProtoBufferReader reader(&buffer);
    CodedInputStream in(&reader);
    in.PushLimit(static_cast<int>(buffer.Length()));
    parsed = parsed && ParseAround(in, path, message, payload);
  }
  buffer.Clear();
  if (!parsed) return {grpc::StatusCode::INTERNAL, "the message is not valid protobuf"};
  for (const grpc::Slice& slice : slices_) {
    const std::string_view bytes(reinterpret_cast<const char*>(slice.begin()), slice.size());
    const size_t skipped = std::min(payload.begin, bytes.size());
    const std::string_view part = bytes.substr(skipped, payload.size);
    payload = {payload.begin - skipped, payload.size - part.size()};
    if (!part.empty()) parts_.push_back(part);
  }
  return grpc::Status::OK;
}

}  // namespace gradus::wire
