#include "gradus/core/elementwise/pass.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "gradus/core/linalg/threads.h"

namespace gradus::core {
namespace {

// The last few elements go through the same loop as the others, padded with zeros.
PassResult RunTail(const Kernel& kernel, const Pass& tail) {
  using Group = std::array<char, kKernelGroup * sizeof(double)>;
  alignas(64) std::array<Group, 3 + 2 * kMaxArrays> groups;
  Group* unused = groups.data();
  const size_t bytes = tail.size * SizeOf(tail.type);
  const auto pad = [&](const char* from) {
    unused->fill(0);
    return static_cast<char*>(std::memcpy((unused++)->data(), from, bytes));
  };

  Pass padded = tail;
  padded.size = kKernelGroup;
  padded.gradient = pad(tail.gradient);
  if (tail.lower != nullptr) {
    padded.lower = pad(tail.lower);
    padded.upper = pad(tail.upper);
  }
  for (size_t i = 0; i < tail.arrays; ++i) {
    padded.in[i] = pad(tail.in[i]);
    padded.out[i] = (unused++)->data();
  }
  const PassResult result = kernel(padded);
  for (size_t i = 0; i < tail.arrays; ++i) std::memcpy(tail.out[i], padded.out[i], bytes);
  return result;
}

// An ordinary store first reads the line that it overwrites. Once the arrays are too large to stay
// in the cache that is pure waste, and adds 40% to Adam's traffic. Non-temporal stores avoid it,
// but need 64-byte alignment.
bool ShouldBypassCache(const Pass& pass) {
  constexpr size_t kCacheBytes = size_t{20} << 20;
  const auto aligned = [](const char* array) {
    return reinterpret_cast<uintptr_t>(array) % 64 == 0;
  };
  return (2 * pass.arrays + 1) * pass.size * SizeOf(pass.type) > kCacheBytes &&
         std::ranges::all_of(pass.out, aligned);
}

// No element depends on another, and a maximum has no rounding, so any split gives the same bits.
PassResult RunGroups(const Kernel& kernel, const Pass& pass) {
  // Waking a thread takes a few per cent of the time that this many elements do.
  constexpr size_t kLeastPerThread = size_t{256} << 10;
  const size_t parts = std::min(ThreadCount(), pass.size / kLeastPerThread);
  if (parts < 2) return kernel(pass);
  const auto start = [&](size_t part) {
    return pass.size / kKernelGroup * part / parts * kKernelGroup;
  };
  std::vector<PassResult> results(parts);
  ParallelFor(parts, [&](size_t part) {
    results[part] = kernel(Part(pass, start(part), start(part + 1) - start(part)));
  });
  return std::accumulate(results.begin(), results.end(), PassResult(), Merge);
}

}  // namespace

Pass Part(const Pass& whole, size_t begin, size_t size) {
  Pass pass = whole;
  const size_t offset = begin * SizeOf(pass.type);
  pass.size = size;
  pass.gradient += offset;
  if (pass.lower != nullptr) {
    pass.lower += offset;
    pass.upper += offset;
  }
  for (size_t i = 0; i < pass.arrays; ++i) {
    pass.in[i] += offset;
    pass.out[i] += offset;
  }
  return pass;
}

PassResult Merge(PassResult a, PassResult b) {
  return {.gradient_norm = std::max(a.gradient_norm, b.gradient_norm),
          .finite = a.finite && b.finite};
}

void CopyUnchanged(const Pass& pass) {
  for (size_t i = 0; i < pass.arrays; ++i)
    std::copy_n(pass.in[i], pass.size * SizeOf(pass.type), pass.out[i]);
}

PassResult RunPass(const Kernel& kernel, const Pass& pass) {
  const size_t whole = pass.size - pass.size % kKernelGroup;
  PassResult result;
  Pass groups = Part(pass, 0, whole);
  groups.non_temporal = ShouldBypassCache(groups);
  if (whole > 0) result = RunGroups(kernel, groups);
  if (whole < pass.size)
    result = Merge(result, RunTail(kernel, Part(pass, whole, pass.size - whole)));
  return result;
}

}  // namespace gradus::core
