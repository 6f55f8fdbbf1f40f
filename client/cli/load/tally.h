#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gradus::cli {

// What one thread of a load test saw; or, added up, what all did.
class Tally {
 public:
  void AddCall(double microseconds, uint64_t steps_in_it);
  void Add(const Tally& other);

  // Of the calls' latencies, in microseconds, to within 1%.
  double Percentile(double share) const;
  // The calls that took up to each power of two microseconds, and more than the one before.
  std::map<uint64_t, uint64_t> Histogram() const;
  uint64_t error_count() const;

  uint64_t steps = 0;
  uint64_t unsent = 0;  // Steps that an open loop was still behind by at the end.
  std::map<std::string, uint64_t> errors;  // By status.
  std::string first_error;

 private:
  std::map<int, uint64_t> calls_;  // By 100 ln(latency).
};

}  // namespace gradus::cli
