#pragma once

#include <fmt/core.h>

#include <cstdlib>
#include <source_location>

namespace gradus {

// The fuzzer then keeps the input.
inline void Require(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: The requirement does not hold.\n", where.file_name(), where.line());
  std::abort();
}

}  // namespace gradus
