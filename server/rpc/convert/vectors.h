// Vectors on the wire, whole or in chunks.
#pragma once

#include <span>
#include <string_view>

#include "gradus/core/base/byte_source.h"
#include "gradus/core/linalg/vector.h"
#include "gradus/server/session/state/session_state.h"
#include "gradus/v1/vector.pb.h"

namespace gradus::rpc {

// A vector travels in `raw` of this type or, if the type is unspecified, in `values`.
using WireFormat = v1::DataType;
inline constexpr WireFormat kValues = v1::DATA_TYPE_UNSPECIFIED;

// Wherever there is a `field`, it names the argument in errors.
absl::Status CheckFormat(WireFormat format, std::string_view field);
size_t WidthOf(WireFormat format);

// Puts a vector together from its chunks. The 16-bit types come out as float32.
class VectorAssembler {
 public:
  // Refuses to grow past `most` elements, with `too_long` as the reason.
  VectorAssembler(std::string_view field, size_t most, core::Reason too_long)
      : field_(field), most_(most), too_long_(too_long) {}

  // Makes room for so many elements at the first chunk, so that none is copied twice. More than
  // that is then the wrong length.
  void Expect(size_t size) {
    most_ = size;
    too_long_ = core::kWrongLength;
    expect_all_ = true;
  }

  absl::Status Add(const v1::Vector& chunk);
  // Adds a chunk whose raw bytes are held apart from its message, in `raw`.
  absl::Status Add(const v1::Vector& chunk, std::span<const std::string_view> raw);
  bool wants_more() const { return more_; }
  bool has_begun() const { return started_; }
  size_t bytes() const { return storage_.bytes().size(); }
  WireFormat format() const { return format_; }

  // Refuses if the last chunk promised more.
  absl::StatusOr<core::Vector> Finish();

 private:
  absl::Status CheckForm(const v1::Vector& chunk, size_t raw_bytes);

  const std::string_view field_;
  size_t most_;
  core::Reason too_long_;
  bool expect_all_ = false;
  bool started_ = false;
  bool more_ = false;
  WireFormat format_ = kValues;
  core::Vector storage_;  // It starts with `size_` elements as they came.
  std::optional<core::ByteQueue>
      queue_;  // It has the elements instead, while their count is not known.
  size_t size_ = 0;
};

// These two are for a vector that is whole in one message.
absl::StatusOr<core::Vector> FromProto(const v1::Vector& vector, std::string_view field);

void ToProto(const core::Vector& vector, WireFormat format, v1::Vector& out);

// Gives a point that `format` rounds to values inside the bounds, or refuses if that format cannot
// hold it, as vector.proto describes.
absl::StatusOr<core::Vector> RoundForWire(const session::ShownPoint& shown, WireFormat format);

// What is left for vectors in the 4 MiB that clients accept by default.
inline constexpr size_t kReplyRoom = (size_t{4} << 20) - 4096;

// Cuts a vector into the chunks that are sent. Even an empty vector has one.
class Chunks {
 public:
  explicit Chunks(core::Vector vector) : vector_(std::move(vector)) {}

  bool more() const { return !begun_ || taken_ < vector_.size(); }
  core::Vector Next();

 private:
  const core::Vector vector_;
  size_t taken_ = 0;
  bool begun_ = false;
};

}  // namespace gradus::rpc
