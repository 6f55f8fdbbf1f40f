#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"

namespace gradus::session {

// A length of time, or a moment counted from 1970.
using Micros = int64_t;

inline Micros Now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

struct Workers {
  uint32_t count = 0;
  bool asynchronous = false;
  // For rounds.
  uint32_t quorum = 0;
  Micros timeout = 0;
  // For asynchronous workers.
  std::optional<uint64_t> max_staleness;

  bool operator==(const Workers&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.count, self.asynchronous, self.quorum, self.timeout, self.max_staleness);
  }
};

// How a session is kept, and who steps it: the settings that are no part of the mathematics.
struct Policy {
  bool ephemeral = false;
  std::optional<Micros> ttl;
  std::optional<Workers> workers;

  bool has_rounds() const { return workers && !workers->asynchronous; }
  bool asynchronous() const { return workers && workers->asynchronous; }

  bool operator==(const Policy&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.ephemeral, self.ttl, self.workers); }
};

// For a session with this spec, which is resolved.
absl::Status Check(const Policy& policy, const core::Spec& spec);

absl::Status CheckChange(const Policy& before, const Policy& after);

}  // namespace gradus::session
