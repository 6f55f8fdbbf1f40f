#include "gradus/server/async/task.h"

#include <array>

namespace gradus::async {
namespace {

constexpr size_t kGranule = 512;

// AddressSanitizer must see every frame come and go.
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSparesOfEachSize = 0;
#else
constexpr size_t kSparesOfEachSize = 8;
#endif

class SpareFrames {
 public:
  SpareFrames() = default;
  SpareFrames(const SpareFrames&) = delete;
  ~SpareFrames() {
    for (size_t i = 0; i < count_; ++i) operator delete(frames_[i]);
  }

  void* Take() { return count_ > 0 ? frames_[--count_] : nullptr; }
  bool Keep(void* frame) {
    if (count_ == frames_.size()) return false;
    frames_[count_++] = frame;
    return true;
  }

 private:
  std::array<void*, kSparesOfEachSize> frames_{};
  size_t count_ = 0;
};

// Entry i has frames of i + 1 granules.
thread_local std::array<SpareFrames, 16> spare_frames;

}  // namespace

void* AllocateFrame(size_t bytes) {
  const size_t size = bytes / kGranule;
  void* spare = size < spare_frames.size() ? spare_frames[size].Take() : nullptr;
  return spare != nullptr ? spare : operator new((size + 1) * kGranule);
}

void FreeFrame(void* frame, size_t bytes) noexcept {
  const size_t size = bytes / kGranule;
  if (size >= spare_frames.size() || !spare_frames[size].Keep(frame)) operator delete(frame);
}

}  // namespace gradus::async
