#include "gradus/server/session/memory_budget.h"

namespace gradus::session {

bool MemoryBudget::Share::TryGrow(size_t bytes) {
  if (bytes <= bytes_) return true;
  const size_t more = bytes - bytes_;
  size_t used = budget_.used_;
  do {
    if (used + more > budget_.limit_) return false;
  } while (!budget_.used_.compare_exchange_weak(used, used + more));
  bytes_ = bytes;
  return true;
}

absl::Status MemoryBudget::Share::Reserve(size_t bytes) {
  if (TryGrow(bytes)) return absl::OkStatus();
  return core::Error(
      core::kOverLimit,
      "this needs {} bytes of memory; the server's limit is {} ({}), of which {} are in use", bytes,
      budget_.limit_, budget_.flag_, budget_.used());
}

async::Task<absl::Status> MemoryBudget::Share::ReserveOrEvict(size_t bytes) {
  // Another request may take the room that was made for this one, so this goes on while eviction
  // helps.
  for (bool helped = bytes <= budget_.limit_; helped && !TryGrow(bytes);) {
    // A tenth more is freed than is needed, so that the next request need not wait for the evictor.
    helped = co_await budget_.evictor_((budget_.limit_ - (bytes - bytes_)) / 10 * 9);
  }
  co_return Reserve(bytes);
}

void MemoryBudget::Share::Set(size_t bytes) noexcept {
  if (bytes == bytes_) return;
  budget_.used_ += bytes - bytes_;  // This wraps round to a subtraction when the share shrinks.
  bytes_ = bytes;
}

}  // namespace gradus::session
