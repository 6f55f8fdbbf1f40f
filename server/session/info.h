#pragma once

#include <cstdint>
#include <string>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"
#include "gradus/server/session/policy.h"

namespace gradus::session {

// All that a user sets.
struct Settings {
  core::Spec spec;
  Policy policy;

  bool operator==(const Settings&) const = default;
  static void Fields(auto& archive, auto& self) { archive(self.spec, self.policy); }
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
