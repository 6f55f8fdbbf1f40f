#include "gradus/server/session/state/leases.h"

#include <algorithm>

namespace gradus::session {
namespace {

core::Requests Choose(const core::Requests& open, std::vector<uint32_t> jobs, bool among_them) {
  std::ranges::sort(jobs);
  core::Requests chosen;
  std::ranges::copy_if(open, std::back_inserter(chosen), [&](const core::Request& request) {
    return std::ranges::binary_search(jobs, request.id) == among_them;
  });
  return chosen;
}

}  // namespace

core::Requests Leases::HeldBy(const std::string& id, const core::Requests& open) const {
  const auto found = std::ranges::find(leases_, id, &Lease::id);
  return found == leases_.end() ? core::Requests() : Choose(open, found->jobs, /*among_them=*/true);
}

core::Requests Leases::Free(const core::Requests& open, Timestamp now) const {
  std::vector<uint32_t> held;
  for (const Lease& lease : leases_) {
    if (lease.expires > now) held.insert(held.end(), lease.jobs.begin(), lease.jobs.end());
  }
  return Choose(open, std::move(held), /*among_them=*/false);
}

std::optional<Timestamp> Leases::NextLapse(Timestamp now) const {
  std::optional<Timestamp> first;
  for (const Lease& lease : leases_) {
    if (lease.expires > now) first = std::min(first.value_or(lease.expires), lease.expires);
  }
  return first;
}

void Leases::Put(const Lease& lease) {
  for (Lease& other : leases_)
    std::erase_if(other.jobs,
                  [&](uint32_t job) { return std::ranges::binary_search(lease.jobs, job); });
  std::erase_if(leases_,
                [&](const Lease& other) { return other.id == lease.id || other.jobs.empty(); });
  if (!lease.jobs.empty()) leases_.push_back(lease);
}

size_t Leases::memory() const {
  size_t total = 0;
  for (const Lease& lease : leases_)
    total += sizeof lease + lease.id.size() + lease.jobs.size() * sizeof(uint32_t);
  return total;
}

}  // namespace gradus::session
