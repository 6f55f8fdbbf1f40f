#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "gradus/server/session/session_table.h"

namespace gradus::server {

// Checks the store and tidies up, once a second. Each has a thread of its own, so that a store
// which hangs holds up neither the reports of health nor a stop.
class Supervisor {
 public:
  Supervisor(store::Store& store, session::SessionTable& sessions)
      : store_(store), sessions_(sessions) {}

  // These give what the latest check found. Any thread may call.
  absl::Status health() const;
  uint64_t session_count() const { return session_count_; }

 private:
  void Repeat(const std::stop_token& stop, void (Supervisor::*job)());
  void Check();
  void Tidy();

  store::Store& store_;
  session::SessionTable& sessions_;
  mutable std::mutex mutex_;
  absl::Status health_;
  std::optional<std::chrono::steady_clock::time_point> check_began_;
  std::atomic<uint64_t> session_count_ = 0;
  std::string tidying_fault_;
  std::jthread checker_{[this](const std::stop_token& stop) { Repeat(stop, &Supervisor::Check); }};
  std::jthread tidier_{[this](const std::stop_token& stop) { Repeat(stop, &Supervisor::Tidy); }};
};

}  // namespace gradus::server
