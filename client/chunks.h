// Eigen vectors as chunks of `raw`. Private to the library.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <span>

#include "gradus/v1/vector.pb.h"

namespace gradus::internal {

template <class Scalar>
inline constexpr v1::DataType kWireType =
    std::is_same_v<Scalar, double> ? v1::DATA_TYPE_FLOAT64 : v1::DATA_TYPE_FLOAT32;

inline constexpr size_t kChunkBytes = size_t{256} << 10;

// Moves a chunk from the front of `rest` into `chunk`.
template <class Scalar>
void TakeChunk(std::span<const Scalar>& rest, v1::Vector& chunk) {
  const size_t size = std::min(rest.size(), kChunkBytes / sizeof(Scalar));
  chunk.mutable_raw()->assign(reinterpret_cast<const char*>(rest.data()), size * sizeof(Scalar));
  chunk.set_raw_type(kWireType<Scalar>);
  rest = rest.subspan(size);
  chunk.set_more(!rest.empty());
}

// Fills a vector from the chunks of a reply. It is quickest if the vector has the right size
// already.
template <class Scalar>
class ChunkReceiver {
 public:
  explicit ChunkReceiver(Eigen::VectorX<Scalar>& target) : target_(target) {}

  void Add(const v1::Vector& chunk) {
    const size_t bytes = chunk.raw().size() - chunk.raw().size() % sizeof(Scalar);
    const Eigen::Index end = filled_ + static_cast<Eigen::Index>(bytes / sizeof(Scalar));
    if (end > target_.size()) target_.conservativeResize(2 * end);
    chunk.raw().copy(reinterpret_cast<char*>(target_.data() + filled_), bytes);
    filled_ = end;
    if (!chunk.more()) target_.conservativeResize(filled_);
  }

 private:
  Eigen::VectorX<Scalar>& target_;
  Eigen::Index filled_ = 0;
};

}  // namespace gradus::internal
