// All that a user sets on a session: the mathematics, which is core's, and the server's own policy.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>

#include "gradus/core/base/error.h"
#include "gradus/core/method.h"
#include "gradus/v1/session.pb.h"

namespace gradus::session {

// session.proto describes each setting.
struct Rounds {
  std::optional<uint32_t> quorum;
  std::optional<std::chrono::microseconds> timeout;

  bool operator==(const Rounds&) const = default;
  GRADUS_FIELDS(quorum, timeout)
};

struct Asynchronous {
  std::optional<uint64_t> max_staleness;

  bool operator==(const Asynchronous&) const = default;
  GRADUS_FIELDS(max_staleness)
};

struct Workers {
  uint32_t count = 0;
  std::variant<Rounds, Asynchronous> mode;

  // These two give the values in force, with their defaults.
  uint32_t quorum() const;
  std::chrono::microseconds timeout() const;

  bool operator==(const Workers&) const = default;
  GRADUS_FIELDS(count, mode)
};

// How a session is kept, and who steps it.
struct Policy {
  bool ephemeral = false;
  std::optional<std::chrono::microseconds> ttl;
  std::optional<Workers> workers;
  std::string fingerprint;
  std::optional<uint64_t> keep_bytes;

  bool has_rounds() const { return workers && std::holds_alternative<Rounds>(workers->mode); }
  // Gives null unless the session has asynchronous workers.
  const Asynchronous* asynchronous() const {
    return workers ? std::get_if<Asynchronous>(&workers->mode) : nullptr;
  }

  bool operator==(const Policy&) const = default;
  GRADUS_FIELDS(ephemeral, ttl, workers, fingerprint, keep_bytes)
};

struct Settings {
  core::Spec spec;
  Policy policy;

  bool operator==(const Settings&) const = default;
};

// How much of its past a session keeps, with the default for its method.
uint64_t KeepBytes(const Policy& policy, const core::MethodInfo& method);

// Adds the policy, with its defaults, to `out`.
void WritePolicy(const Policy& policy, v1::SessionSpec& out);
// Writes every setting but the bounds and the scales, with the defaults of the policy. The spec
// must be resolved.
v1::SessionSpec ToProtoWithoutVectors(const core::Spec& spec, const Policy& policy);

// Refuses a policy that a session with this resolved spec cannot have.
absl::Status CheckPolicy(const Policy& policy, const core::Spec& spec);
absl::Status CheckPolicyChange(const Policy& before, const Policy& after);

}  // namespace gradus::session
