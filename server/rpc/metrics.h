#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "gradus/core/base/error.h"

namespace gradus::rpc {

// What Prometheus scrapes. Until Expose is called, counting costs nothing. Any thread may count.
class Metrics {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Levels {
    bool serving = false;
    size_t sessions = 0;
    size_t session_bytes = 0;
    size_t transfer_bytes = 0;
    size_t calls = 0;
  };

  Metrics();
  ~Metrics();

  // Serves /metrics there, and gives the address with the port that was chosen.
  absl::StatusOr<std::string> Expose(const std::string& address);

  Time Now() const { return series_ ? std::chrono::steady_clock::now() : Time(); }
  void CountStep(bool replayed, Time began);
  void CountCommit(std::chrono::duration<double> took);
  void CountRefusal(const std::string& reason);
  void Set(const Levels& levels);

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace gradus::rpc
