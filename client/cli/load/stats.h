#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gradus::cli {

// The counts and latencies of one thread of a load test, or the sum over all the threads.
class Stats {
 public:
  void AddCall(double microseconds, uint64_t steps_in_it);
  void Add(const Stats& other);

  // The latency in microseconds, to within 1%, that this share of the calls did not exceed.
  double Percentile(double share) const;
  // Counts the calls by their latency in microseconds, rounded up to a power of two.
  std::map<uint64_t, uint64_t> Histogram() const;
  uint64_t error_count() const;

  uint64_t steps = 0;
  uint64_t unsent = 0;                     // How many steps an open loop was behind at the end.
  std::map<std::string, uint64_t> errors;  // The count for each status.
  std::string first_error;

 private:
  std::map<int, uint64_t> calls_;  // The count for each value of round(100 ln(latency)).
};

}  // namespace gradus::cli
