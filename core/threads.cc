#include "gradus/core/threads.h"

#include <atomic>
#include <thread>

namespace gradus::core {
namespace {

std::atomic<int> allowed_threads = 0;
std::atomic<int> busy_threads = 0;

}  // namespace

void SetExtraThreads(int count) { allowed_threads = count; }

bool RunSideBySide(const std::function<void()>& first, const std::function<void()>& second) {
  const bool granted = ++busy_threads <= allowed_threads;
  if (granted) {
    // Starting a thread takes a few per cent of the shortest work that is given one.
    const std::jthread other(second);
    first();
  }
  --busy_threads;
  return granted;
}

}  // namespace gradus::core
