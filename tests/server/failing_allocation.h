// Makes one allocation of the test program fail. commit_test.cc has the operator new that heeds
// this.

#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace gradus::testing {

// The allocation that finds this at zero fails, on whichever thread it is made.
inline std::atomic<int64_t> allocations_before_failure = -1;

// While this lives, the thread's allocations are the test's own, and are not counted.
class SafeAllocations {
 public:
  SafeAllocations() { ++depth; }
  SafeAllocations(const SafeAllocations&) = delete;
  ~SafeAllocations() { --depth; }

  static inline thread_local int depth = 0;
};

}  // namespace gradus::testing
