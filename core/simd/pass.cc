#include "gradus/core/simd/pass.h"

#include <algorithm>
#include <cstring>

#include "gradus/core/threads.h"

namespace gradus::core {
namespace {

// The last few elements go through the same loop as the others, padded with zeros.
Scan SweepTail(const Kernel& kernel, const Pass& tail) {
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
  const Scan scan = kernel(padded);
  for (size_t i = 0; i < tail.arrays; ++i) std::memcpy(tail.out[i], padded.out[i], bytes);
  return scan;
}

// An ordinary store first reads the line that it overwrites. Once the arrays are too large to stay
// in the cache that is pure waste, and adds 40% to Adam's traffic. The other kind needs alignment.
bool ShouldBypassCache(const Pass& pass) {
  constexpr size_t kCacheBytes = size_t{20} << 20;
  const auto aligned = [](const char* array) {
    return reinterpret_cast<uintptr_t>(array) % 64 == 0;
  };
  return (2 * pass.arrays + 1) * pass.size * SizeOf(pass.type) > kCacheBytes &&
         std::ranges::all_of(pass.out, aligned);
}

// No element depends on another, and a maximum has no rounding, so any split gives the same bits.
Scan SweepGroups(const Kernel& kernel, const Pass& pass) {
  constexpr size_t kWorthAThread = size_t{256} << 10;
  if (pass.size < 2 * kWorthAThread) return kernel(pass);
  const size_t half = pass.size / (2 * kKernelGroup) * kKernelGroup;
  Scan first;
  Scan second;
  const bool split =
      RunSideBySide([&] { first = SweepGroups(kernel, Part(pass, 0, half)); },
                    [&] { second = SweepGroups(kernel, Part(pass, half, pass.size - half)); });
  return split ? Merge(first, second) : kernel(pass);
}

}  // namespace

Pass Part(Pass pass, size_t begin, size_t size) {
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

Scan Merge(Scan a, Scan b) {
  return {.gradient_norm = std::max(a.gradient_norm, b.gradient_norm),
          .finite = a.finite && b.finite};
}

void CarryOver(const Pass& pass) {
  for (size_t i = 0; i < pass.arrays; ++i)
    std::copy_n(pass.in[i], pass.size * SizeOf(pass.type), pass.out[i]);
}

Scan Sweep(const Kernel& kernel, const Pass& pass) {
  const size_t whole = pass.size - pass.size % kKernelGroup;
  Scan scan;
  Pass groups = Part(pass, 0, whole);
  groups.past_cache = ShouldBypassCache(groups);
  if (whole > 0) scan = SweepGroups(kernel, groups);
  if (whole < pass.size)
    scan = Merge(scan, SweepTail(kernel, Part(pass, whole, pass.size - whole)));
  return scan;
}

}  // namespace gradus::core
