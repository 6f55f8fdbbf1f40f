#include "gradus/core/format/record.h"

#include "gradus/core/base/digest.h"
#include "gradus/core/format/spec.h"

namespace gradus::format {
namespace {

size_t BytesOf(const proto::Header::Payload& described) {
  return std::min<uint64_t>(described.size(), core::kMaxDimension) *
         (described.type() == v1::DATA_TYPE_FLOAT32 ? sizeof(float) : sizeof(double));
}

absl::StatusOr<core::Vector> ReadVector(const proto::Header::Payload& described,
                                        const core::ByteSource& source) {
  const bool single = described.type() == v1::DATA_TYPE_FLOAT32;
  if ((!single && described.type() != v1::DATA_TYPE_FLOAT64) || described.size() == 0 ||
      described.size() > core::kMaxDimension) {
    return core::Damaged("the type or the length of a vector is impossible");
  }
  // Untouched memory costs nothing, so a false length takes no more than the bytes that do come.
  core::Vector vector = core::Vector::Allocate(
      single ? core::DataType::kFloat32 : core::DataType::kFloat64, described.size());
  GRADUS_RETURN_IF_ERROR(
      core::ReadExactly(source, {vector.mutable_bytes(), vector.bytes().size()}));
  if (core::Digest(vector.bytes()) == described.checksum()) return vector;
  return core::Damaged("the checksum of a vector does not match");
}

}  // namespace

std::vector<std::string_view> Record::parts() const {
  std::vector<std::string_view> parts;
  parts.reserve(1 + payload.size());
  parts.emplace_back(header);
  for (const core::Vector& vector : payload) parts.push_back(vector.bytes());
  return parts;
}

size_t Record::size() const {
  size_t total = header.size();
  for (const core::Vector& vector : payload) total += vector.bytes().size();
  return total;
}

Record Encoder::Finish(const VectorTable& previous) {
  Record record;
  for (const core::Vector& vector : table().vectors()) {
    const uint32_t source = previous.Find(vector);
    header_->add_vector_sources(source);
    if (source != 0) continue;
    proto::Header::Payload& described = *header_->add_payloads();
    described.set_type(ToProto(vector.type()));
    described.set_size(vector.size());
    described.set_checksum(core::Digest(vector.bytes()));
    record.payload.push_back(vector);
  }
  record.header = header_->SerializeAsString();
  return record;
}

absl::StatusOr<Decoder> Decoder::Read(std::string_view header, const core::ByteSource& payload,
                                      const VectorTable& previous) {
  Decoder decoder;
  GRADUS_RETURN_IF_ERROR(ParseStored(header, *decoder.header_));
  const auto& payloads = decoder.header_->payloads();
  auto next_payload = payloads.begin();
  for (const uint32_t source : decoder.header_->vector_sources()) {
    if (source > previous.vectors().size() || (source == 0 && next_payload == payloads.end()))
      return core::Damaged("it refers to a vector that is missing");
    GRADUS_ASSIGN_OR_RETURN(const core::Vector vector, source > 0
                                                           ? previous.vectors()[source - 1]
                                                           : ReadVector(*next_payload++, payload));
    decoder.table_.Add(vector);
  }
  if (!decoder.header_->past_follows()) GRADUS_RETURN_IF_ERROR(core::CheckAtEnd(payload));
  return decoder;
}

size_t PayloadBytes(const proto::Header& header) {
  size_t total = 0;
  for (const proto::Header::Payload& described : header.payloads()) total += BytesOf(described);
  return total;
}

absl::Status CheckPayload(std::string_view header, std::string_view payload) {
  const OnArena<proto::Header> parsed;
  GRADUS_RETURN_IF_ERROR(ParseStored(header, *parsed));
  if (PayloadBytes(*parsed) != payload.size())
    return core::Damaged("a record has the wrong length");
  for (const proto::Header::Payload& described : parsed->payloads()) {
    if (core::Digest(payload.substr(0, BytesOf(described))) != described.checksum())
      return core::Damaged("the checksum of a vector does not match");
    payload.remove_prefix(BytesOf(described));
  }
  return absl::OkStatus();
}

absl::Status ParseStored(std::string_view bytes, Message& message) {
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return core::Damaged("its header cannot be parsed");
  std::optional<std::string> unknown = FindUnknownField(message);
  if (!unknown) unknown = FindUnknownEnumValue(message);
  if (!unknown) return absl::OkStatus();
  return core::Error(core::kOtherRelease, "the session was saved by a later release: {}", *unknown);
}

}  // namespace gradus::format
