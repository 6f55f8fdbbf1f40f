// Eigen vectors as chunks of `raw`. Private to the library.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <span>

#include "gradus/v1/vector.pb.h"

namespace gradus::internal {

template <class Scalar>
inline constexpr v1::DataType kWireType = v1::DATA_TYPE_FLOAT64;
template <>
inline constexpr v1::DataType kWireType<float> = v1::DATA_TYPE_FLOAT32;
template <>
inline constexpr v1::DataType kWireType<Eigen::bfloat16> = v1::DATA_TYPE_BFLOAT16;
template <>
inline constexpr v1::DataType kWireType<Eigen::half> = v1::DATA_TYPE_FLOAT16;

// Small enough that sending and receiving overlap, and whole elements of any type.
inline constexpr size_t kChunkBytes = 260'000;

// Fills a vector from the chunks of a reply. It is quickest if the vector has the right size
// already.
template <class Scalar>
class ChunkReceiver {
 public:
  explicit ChunkReceiver(Eigen::VectorX<Scalar>& target) : target_(target) {}

  void Add(const v1::Vector& chunk) {
    const std::string_view raw = chunk.raw();
    Add({&raw, 1}, chunk.more());
  }

  void Add(std::span<const std::string_view> parts, bool more) {
    for (const std::string_view part : parts) {
      const auto needed =
          static_cast<Eigen::Index>((filled_ + part.size() + sizeof(Scalar) - 1) / sizeof(Scalar));
      if (needed > target_.size()) target_.conservativeResize(2 * needed);
      filled_ += part.copy(reinterpret_cast<char*>(target_.data()) + filled_, part.size());
    }
    if (!more) target_.conservativeResize(static_cast<Eigen::Index>(filled_ / sizeof(Scalar)));
  }

 private:
  Eigen::VectorX<Scalar>& target_;
  size_t filled_ = 0;  // Bytes.
};

}  // namespace gradus::internal
