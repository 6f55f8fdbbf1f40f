#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::session {

// A length of time, or a moment counted from 1970.
using Micros = int64_t;

inline Micros Now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

// How a session is kept.
struct Keeping {
  bool ephemeral = false;
  std::optional<Micros> ttl;

  bool operator==(const Keeping&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.ephemeral, self.ttl); }
};

// All that a user sets.
struct Settings {
  core::Spec spec;
  Keeping keeping;

  bool operator==(const Settings&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.spec, self.keeping); }
};

// A session in brief. It is small whatever the dimension: long bounds are left out.
struct Info {
  std::string id;
  std::string uid;
  Settings settings;
  uint64_t dimension = 0;
  core::Progress progress;
  Micros create_time = 0;
  Micros update_time = 0;
  uint64_t revision = 0;
  uint64_t footprint = 0;  // Bytes of memory that it needs when loaded.

  static void Fields(auto& archive, auto& self) {
    archive(self.id, self.uid, self.settings, self.dimension, self.progress, self.create_time,
            self.update_time, self.revision, self.footprint);
  }
};

}  // namespace gradus::session
