// Vectors on the wire, whole or in chunks.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string_view>
#include <vector>

#include "gradus/core/error.h"
#include "gradus/core/vector.h"
#include "gradus/v1/vector.pb.h"

namespace gradus::rpc {

// `raw` of this type; or, if unset, `values`.
using WireFormat = std::optional<core::DataType>;

// Wherever there is a `field`, it names the argument in errors.
absl::StatusOr<WireFormat> FromProto(v1::DataType type, std::string_view field);
v1::DataType ToProto(core::DataType type);

// Puts a vector together from its chunks.
class VectorAssembler {
 public:
  // Refuses to grow past `most` elements, with `too_long` as the reason.
  VectorAssembler(std::string_view field, size_t most, core::Reason too_long)
      : field_(field), most_(most), too_long_(too_long) {}

  // Makes room for the whole at the first chunk, so that no element is copied twice.
  void ExpectAll() { expect_all_ = true; }

  absl::Status Add(const v1::Vector& chunk);
  bool wants_more() const { return more_; }
  size_t bytes() const { return vector_.bytes().size(); }
  WireFormat format() const { return format_; }

  // Refuses if the last chunk promised more.
  absl::StatusOr<core::Vector> Finish() const;

 private:
  absl::StatusOr<std::string_view> Payload(const v1::Vector& chunk);

  const std::string_view field_;
  const size_t most_;
  const core::Reason too_long_;
  bool expect_all_ = false;
  bool started_ = false;
  bool more_ = false;
  WireFormat format_;
  core::Vector vector_;  // Its first `size_` elements are filled.
  size_t size_ = 0;
};

// A vector that is whole in one message.
absl::StatusOr<core::Vector> FromProto(const v1::Vector& vector, std::string_view field);

void ToProto(const core::Vector& vector, WireFormat format, v1::Vector& out);

// Whether a reply with a vector of this size stays within the 4 MiB that clients accept by default.
bool FitsInOneMessage(size_t size, WireFormat format);

// Calls `send` with each chunk of `vector` in turn, at least once, until it returns false.
bool SendInChunks(const core::Vector& vector,
                  absl::FunctionRef<bool(const core::Vector& chunk, bool more)> send);

}  // namespace gradus::rpc
