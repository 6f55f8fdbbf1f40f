#include "gradus/core/linalg/threads.h"

#include <oneapi/tbb/parallel_for.h>

#include <atomic>

namespace gradus::core {
namespace {

std::atomic<size_t> thread_count = 1;

}  // namespace

void SetThreadCount(size_t count) { thread_count = count; }

size_t ThreadCount() { return thread_count; }

void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work) {
  // oneTBB already orders these accesses, but in code that ThreadSanitizer cannot see.
  static std::atomic<size_t> handovers = 0;
  const auto task = [&work](size_t index) {
    ++handovers;
    work(index);
    ++handovers;
  };
  ++handovers;
  tbb::parallel_for(size_t{0}, count, task, tbb::simple_partitioner());
  ++handovers;
}

}  // namespace gradus::core
