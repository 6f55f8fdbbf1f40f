#include "gradus/server/session/memory_budget.h"

namespace gradus::session {

absl::Status MemoryBudget::Share::Reserve(size_t bytes) {
  if (bytes <= bytes_) return absl::OkStatus();
  const size_t more = bytes - bytes_;
  bool taken = budget_.TryTake(more);
  if (!taken && bytes <= budget_.limit_) {
    // A tenth more than is needed, so that the next request need not search for room again.
    budget_.make_room_((budget_.limit_ - more) / 10 * 9);
    taken = budget_.TryTake(more);
  }
  if (!taken) {
    return core::Error(
        core::kOverLimit,
        "this needs {} bytes of memory; the server's limit is {} ({}), of which {} are in use",
        bytes, budget_.limit_, budget_.flag_, budget_.used());
  }
  bytes_ = bytes;
  return absl::OkStatus();
}

void MemoryBudget::Share::Set(size_t bytes) {
  if (bytes == bytes_) return;
  budget_.used_ += bytes - bytes_;  // Wraps round to a subtraction when the share shrinks.
  bytes_ = bytes;
}

bool MemoryBudget::TryTake(size_t bytes) {
  size_t used = used_;
  while (used + bytes <= limit_) {
    if (used_.compare_exchange_weak(used, used + bytes)) return true;
  }
  return false;
}

}  // namespace gradus::session
