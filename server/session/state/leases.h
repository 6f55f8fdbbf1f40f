#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/state.h"

namespace gradus::session {

// A moment, in microseconds since 1970.
using Timestamp = int64_t;

// A worker's hold on some requests of the pending query.
struct Lease {
  std::string id;
  std::vector<uint32_t> jobs;
  Timestamp expires = 0;

  GRADUS_FIELDS(id, jobs, expires)
};

// The leases on the pending query. They are part of the session's state, so every replica knows
// them and a restart keeps them. They only save work: a report counts whoever sends it.
class Leases {
 public:
  // Those of the `open` requests that the lease still has, even if it has lapsed.
  core::Requests HeldBy(const std::string& id, const core::Requests& open) const;
  // Those that no lease holds at `now`.
  core::Requests Free(const core::Requests& open, Timestamp now) const;
  // The first time after `now` at which a lease lapses.
  std::optional<Timestamp> NextLapse(Timestamp now) const;

  // Takes the lease's jobs from any others, and replaces one of the same id. A lease with no jobs
  // only removes that.
  void Put(const Lease& lease);
  size_t memory() const;

  GRADUS_FIELDS(leases_)

 private:
  std::vector<Lease> leases_;
};

}  // namespace gradus::session
