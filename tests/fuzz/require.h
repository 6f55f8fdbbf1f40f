#pragma once

#include <cstdlib>

namespace gradus {

// The fuzzer reports the stack, and keeps the input.
inline void Require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace gradus
