#include "gradus/server/rpc/vectors.h"

#include <algorithm>

#include "gradus/core/run.h"

namespace gradus::rpc {

absl::StatusOr<WireFormat> FromProto(v1::DataType type, std::string_view field) {
  switch (type) {
    case v1::DATA_TYPE_UNSPECIFIED:
      return std::nullopt;
    case v1::DATA_TYPE_FLOAT64:
      return core::DataType::kFloat64;
    case v1::DATA_TYPE_FLOAT32:
      return core::DataType::kFloat32;
    default:
      return core::Error(core::kBadRequest, "{} names data type {}; it must be FLOAT64 or FLOAT32",
                         field, static_cast<int>(type));
  }
}

v1::DataType ToProto(core::DataType type) {
  return type == core::DataType::kFloat64 ? v1::DATA_TYPE_FLOAT64 : v1::DATA_TYPE_FLOAT32;
}

absl::StatusOr<std::string_view> VectorAssembler::Payload(const v1::Vector& chunk) {
  GRADUS_ASSIGN_OR_RETURN(WireFormat format, FromProto(chunk.raw_type(), field_));
  if (started_ && !format && chunk.values().empty()) format = format_;
  if (!chunk.values().empty() && (format || !chunk.raw().empty())) {
    return core::Error(core::kBadRequest, "{} has both values and raw or raw_type; send one form",
                       field_);
  }
  if (!chunk.raw().empty() && !format) {
    return core::Error(core::kBadRequest, "{}.raw needs raw_type: FLOAT64 or FLOAT32", field_);
  }
  if (started_ && (!more_ || format != format_)) {
    return core::Error(core::kBadRequest, "{} has a chunk {}", field_,
                       more_ ? "in another form than its first" : "after its last");
  }
  format_ = format;
  if (!format) {
    return std::string_view(reinterpret_cast<const char*>(chunk.values().data()),
                            chunk.values().size() * sizeof(double));
  }
  if (chunk.raw().size() % core::SizeOf(*format) != 0) {
    return core::Error(core::kWrongLength, "{}.raw has {} bytes, which is not a whole number of {}",
                       field_, chunk.raw().size(), core::NameOf(*format));
  }
  return chunk.raw();
}

absl::Status VectorAssembler::Add(const v1::Vector& chunk) {
  GRADUS_ASSIGN_OR_RETURN(const std::string_view payload, Payload(chunk));
  const core::DataType type = format_.value_or(core::DataType::kFloat64);
  const size_t width = core::SizeOf(type);
  const size_t size = size_ + payload.size() / width;
  if (size > most_) {
    return core::Error(too_long_, "{} has {}{} values; the most it can have is {}", field_,
                       chunk.more() ? "over " : "", size, most_);
  }
  if (size > vector_.size()) {
    const size_t room = expect_all_ ? most_ : std::min(most_, chunk.more() ? 2 * size : size);
    core::Vector larger = core::Vector::Allocate(type, room);
    vector_.bytes().copy(larger.mutable_bytes(), size_ * width);
    vector_ = std::move(larger);
  }
  payload.copy(vector_.mutable_bytes() + size_ * width, payload.size());
  size_ = size;
  started_ = true;
  more_ = chunk.more();
  return absl::OkStatus();
}

absl::StatusOr<core::Vector> VectorAssembler::Finish() const {
  if (more_) {
    return core::Error(core::kBadRequest, "{} is cut short: `more` is set and no chunk follows",
                       field_);
  }
  return vector_.Slice(0, size_);
}

absl::StatusOr<core::Vector> FromProto(const v1::Vector& vector, std::string_view field) {
  VectorAssembler assembler(field, core::kMaxDimension, core::kOverLimit);
  GRADUS_RETURN_IF_ERROR(assembler.Add(vector));
  return assembler.Finish();
}

void ToProto(const core::Vector& vector, WireFormat format, v1::Vector& out) {
  const core::Vector converted = vector.As(format.value_or(core::DataType::kFloat64));
  if (format) {
    out.mutable_raw()->assign(converted.bytes());
    out.set_raw_type(ToProto(*format));
  } else {
    const auto values = converted.values<double>();
    out.mutable_values()->Assign(values.data(), values.data() + values.size());
  }
}

bool FitsInOneMessage(size_t size, WireFormat format) {
  constexpr size_t kRoom = (size_t{4} << 20) - 4096;  // The rest is for the other fields.
  return size <= kRoom / core::SizeOf(format.value_or(core::DataType::kFloat64));
}

bool SendInChunks(const core::Vector& vector,
                  absl::FunctionRef<bool(const core::Vector& chunk, bool more)> send) {
  // 256 or 512 KiB: small enough that sending and receiving overlap, and stay in the cache.
  constexpr size_t kChunkElements = size_t{64} << 10;
  for (size_t sent = 0;;) {
    const core::Vector chunk = vector.Slice(sent, std::min(kChunkElements, vector.size() - sent));
    sent += chunk.size();
    if (!send(chunk, sent < vector.size())) return false;
    if (sent == vector.size()) return true;
  }
}

}  // namespace gradus::rpc
