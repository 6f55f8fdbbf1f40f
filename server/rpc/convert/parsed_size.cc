#include "gradus/server/rpc/convert/parsed_size.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "gradus/proto/frame.h"

namespace gradus::rpc {
namespace {

using google::protobuf::FieldDescriptor;

// A batch of 3,000 steps has up to 24,000.
constexpr size_t kMostParts = 50'000;
constexpr size_t kBytesPerPart = 256;

struct Tally {
  size_t parts = 0;  // It counts the messages, the strings and the unknown fields.
  size_t bytes = 0;
};

// It stops at anything that is not protobuf, and leaves that for the parser to refuse.
bool Count(google::protobuf::io::CodedInputStream& in, const google::protobuf::Descriptor& type,
           Tally& tally) {
  for (uint32_t tag = in.ReadTag(); tag != 0 && tally.parts <= kMostParts; tag = in.ReadTag()) {
    const FieldDescriptor* field =
        type.FindFieldByNumber(static_cast<int>(tag >> wire::kWireTypeBits));
    const wire::WireType wire_type = wire::WireTypeOf(tag);
    uint64_t number = 0;
    if (field == nullptr || !field->is_packable() || wire_type == wire::kLengthDelimited)
      ++tally.parts;
    if (wire_type != wire::kLengthDelimited) {
      tally.bytes += 2 * sizeof number;
      const int width = wire_type == wire::kFixed64 ? 8 : wire_type == wire::kFixed32 ? 4 : 0;
      if (!(wire_type == wire::kVarint ? in.ReadVarint64(&number) : in.Skip(width))) return false;
      continue;
    }
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || length > in.BytesUntilLimit()) return false;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = in.PushLimit(length);
      if (!Count(in, *field->message_type(), tally)) return false;
      in.PopLimit(outer);
    } else {
      // A packed whole number may have one byte on the wire.
      const bool is_packed_varints =
          field != nullptr && field->is_packable() && field->type() != FieldDescriptor::TYPE_DOUBLE;
      tally.bytes += length * (is_packed_varints ? sizeof number : 1);
      if (!in.Skip(length)) return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<size_t> ParsedSize(grpc::ByteBuffer& buffer,
                                  const google::protobuf::Descriptor& type) {
  grpc::ProtoBufferReader reader(&buffer);
  google::protobuf::io::CodedInputStream in(&reader);
  static_cast<void>(in.PushLimit(static_cast<int>(buffer.Length())));
  Tally tally;
  Count(in, type, tally);
  if (tally.parts <= kMostParts) return tally.bytes + tally.parts * kBytesPerPart;
  return core::Error(
      core::kOverLimit,
      "the message has over {} fields, which no request needs; a batch may have 3000 steps",
      kMostParts);
}

}  // namespace gradus::rpc
