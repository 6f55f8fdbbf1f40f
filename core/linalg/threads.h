#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>

namespace gradus::core {

// Sets how many threads one large step may use, its caller's included. It is 1 until this is
// called. Results do not depend on it. No step may be under way.
void SetThreadCount(size_t count);
size_t ThreadCount();

// Calls `work` with each index below `count`, on the caller's thread and on any that are free in a
// pool that all runs share.
void ParallelFor(size_t count, absl::FunctionRef<void(size_t)> work);

}  // namespace gradus::core
