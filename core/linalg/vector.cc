#include "gradus/core/linalg/vector.h"

#include <sys/mman.h>
#include <algorithm>
#include <cmath>
#include <mutex>
#include <new>
#include <vector>

namespace gradus::core {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kSmallestSpare = size_t{64} << 10;  // Below this, malloc's own lists do well.
constexpr size_t kMostSpares = 64;

// A step writes its results to new vectors and drops the old ones. Handing large ones back to the
// kernel would cost a page fault for each 4 KiB of the next step, so they are kept as spares, for
// any session's use.
class Spares {
 public:
  // Keep runs in destructors, so it must never need to allocate.
  Spares() { blocks_.reserve(kMostSpares); }

  char* Take(size_t bytes) {
    {
      const std::lock_guard lock(mutex_);
      // The newest is taken, since it is the likeliest to be in the cache.
      const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                      [bytes](const Block& block) { return block.bytes == bytes; });
      if (found != blocks_.rend()) {
        char* data = found->data;
        blocks_.erase(std::next(found).base());
        return data;
      }
      for (size_t freed = 0; freed < bytes && !blocks_.empty();) freed += FreeOldest();
    }
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw std::bad_alloc();
    madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<char*>(data);
  }

  void Keep(char* data, size_t bytes) {
    const std::lock_guard lock(mutex_);
    if (blocks_.size() == kMostSpares) FreeOldest();
    blocks_.push_back({.data = data, .bytes = bytes});
  }

  void ReleaseIdle() {
    const std::lock_guard lock(mutex_);
    while (!blocks_.empty() && blocks_.front().idle) FreeOldest();
    for (Block& block : blocks_) block.idle = true;
  }

 private:
  struct Block {
    char* data;
    size_t bytes;
    bool idle = false;
  };

  // `mutex_` must be held.
  size_t FreeOldest() {
    const Block oldest = blocks_.front();
    blocks_.erase(blocks_.begin());
    munmap(oldest.data, oldest.bytes);
    return oldest.bytes;
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;  // The oldest comes first.
};

// It is never destroyed, since a vector with static storage may outlive it.
Spares& TheSpares() {
  static auto* const spares = new Spares;
  return *spares;
}

// The buffer is aligned to a cache line. Spares never raise the peak: a request that none of them
// fits first frees as many bytes of them as it needs.
std::shared_ptr<char> AllocateBuffer(size_t bytes) {
  if (bytes >= kSmallestSpare) {
    return {TheSpares().Take(bytes), [bytes](char* data) { TheSpares().Keep(data, bytes); }};
  }
  // One allocation holds the count and the elements; aligned malloc is several times slower.
  size_t room = bytes + kCacheLine - 1;
  const auto block = std::make_shared_for_overwrite<char[]>(room);
  void* start = block.get();
  return {block, static_cast<char*>(std::align(kCacheLine, bytes, start, room))};
}

}  // namespace

void ReleaseIdleBuffers() { TheSpares().ReleaseIdle(); }

Vector Vector::Allocate(DataType type, size_t size) {
  Vector vector;
  vector.type_ = type;
  vector.size_ = size;
  if (size > 0) vector.data_ = AllocateBuffer(size * SizeOf(type));
  return vector;
}

Vector Vector::Filled(DataType type, size_t size, double value) {
  Vector vector = Allocate(type, size);
  WithType(type, [&]<class T>(T) {
    std::ranges::fill(vector.mutable_values<T>(), static_cast<T>(value));
  });
  return vector;
}

Vector Vector::Copy(std::span<const double> values) {
  Vector vector = Allocate(DataType::kFloat64, values.size());
  std::copy_n(values.data(), values.size(), vector.mutable_values<double>().data());
  return vector;
}

Vector Vector::Copy(std::span<const float> values) {
  Vector vector = Allocate(DataType::kFloat32, values.size());
  std::copy_n(values.data(), values.size(), vector.mutable_values<float>().data());
  return vector;
}

void Vector::Unshare() {
  // Dropping this extra reference is an atomic operation. It orders the caller's writes after the
  // reads of the last other thread that held the vector.
  if (const std::shared_ptr<char> held = data_; held.use_count() > 2) {
    data_ = AllocateBuffer(bytes().size());
    std::copy_n(held.get(), bytes().size(), data_.get());
  }
}

Vector Vector::As(DataType type) const {
  if (type == type_) return *this;
  Vector converted = Allocate(type, size_);
  if (type == DataType::kFloat64) {
    std::ranges::copy(values<float>(), converted.mutable_values<double>().begin());
  } else {
    std::ranges::transform(values<double>(), converted.mutable_values<float>().begin(),
                           [](double value) { return static_cast<float>(value); });
  }
  return converted;
}

Vector Vector::Slice(size_t begin, size_t size) const {
  Vector slice;
  slice.type_ = type_;
  slice.size_ = size;
  slice.data_ = std::shared_ptr<char>(data_, data_.get() + begin * SizeOf(type_));
  return slice;
}

std::optional<size_t> Vector::FirstNonFinite() const {
  return WithType(type_, [this]<class T>(T) -> std::optional<size_t> {
    const auto all = values<T>();
    const auto is_bad = [](T value) { return !std::isfinite(value); };
    // Nearly always there is none, and a loop that never leaves early can be vectorised.
    T mark = 0;
    for (const T value : all) mark = is_bad(value) ? 1 : mark;
    if (mark == 0) return std::nullopt;
    return std::ranges::find_if(all, is_bad) - all.begin();
  });
}

}  // namespace gradus::core
