#include "gradus/server/supervisor.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

namespace gradus::server {

absl::Status Supervisor::health() const {
  constexpr std::chrono::seconds kLongestCheck{5};
  const std::lock_guard lock(mutex_);
  if (check_began_ && std::chrono::steady_clock::now() - *check_began_ > kLongestCheck)
    return absl::UnavailableError("the store does not answer");
  return health_;
}

void Supervisor::Repeat(const std::stop_token& stop, void (Supervisor::*job)()) {
  std::mutex unshared;
  std::condition_variable_any never;
  for (std::unique_lock lock(unshared); !stop.stop_requested();) {
    try {
      (this->*job)();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next turn tries again.
    }
    never.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
  }
}

void Supervisor::Check() {
  std::unique_lock lock(mutex_);
  check_began_ = std::chrono::steady_clock::now();
  lock.unlock();
  const absl::Status health = store_.CheckHealth();
  lock.lock();
  health_ = health;
  check_began_.reset();
}

// It frees memory and disk, so it goes on when the store is unhealthy.
void Supervisor::Tidy() {
  const std::string fault = core::Message(sessions_.Tidy());
  if (std::exchange(tidying_fault_, fault) != fault && !fault.empty() && health().ok())
    spdlog::warn("cannot tidy the store: {}", fault);
  session_count_ = sessions_.Count().value_or(session_count_);
  malloc_trim(0);
}

}  // namespace gradus::server
