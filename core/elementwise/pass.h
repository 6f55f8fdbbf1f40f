#pragma once

#include <array>
#include <functional>
#include <limits>

#include "gradus/core/linalg/vector.h"

namespace gradus::core {

// A pass works on the point and on the slots of a rule, which are at most this many together.
inline constexpr size_t kMaxArrays = 5;
// A kernel takes whole groups of this many elements: a vector of the widest target.
inline constexpr size_t kKernelGroup = 16;

// One sweep over the parameters. It reads `in` and writes `out`, so a bad result is simply dropped.
struct Pass {
  DataType type = DataType::kFloat64;
  size_t size = 0;
  double rate = 0;
  double clip_scale = 1;
  double clip_value = std::numeric_limits<double>::infinity();
  double coupled_decay = 0;
  double decoupled_decay = 0;
  const char* gradient = nullptr;
  const char* lower = nullptr;  // Both are null if there are no bounds.
  const char* upper = nullptr;
  bool non_temporal = false;  // Whether stores bypass the cache. RunPass decides.
  size_t arrays = 0;
  std::array<const char*, kMaxArrays> in{};
  std::array<char*, kMaxArrays> out{};

  bool has_extras() const {
    return lower != nullptr || clip_scale != 1 || clip_value != Pass().clip_value ||
           coupled_decay != 0 || decoupled_decay != 0;
  }
};

// What a pass learns along the way.
struct PassResult {
  double gradient_norm = 0;  // max|g|, projected under bounds.
  bool finite = true;        // Whether the gradient and all results are finite.
};

// A rule's fused loop. `size` is a multiple of kKernelGroup.
using Kernel = std::function<PassResult(const Pass&)>;

// Runs `kernel` over a pass of any size.
PassResult RunPass(const Kernel& kernel, const Pass& pass);

// Copies `in` to `out`, for parameters that are not to move.
void CopyUnchanged(const Pass& pass);

Pass Part(const Pass& whole, size_t begin, size_t size);
PassResult Merge(PassResult a, PassResult b);

}  // namespace gradus::core
