#include "gradus/core/linalg/buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <vector>

namespace gradus::core {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kSmallestSpare = size_t{64} << 10;  // Below this, malloc's own lists do well.
constexpr size_t kMostSpares = 64;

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

}  // namespace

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

void ReleaseIdleBuffers() { TheSpares().ReleaseIdle(); }

}  // namespace gradus::core
