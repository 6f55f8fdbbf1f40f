#include "gradus/client/cli/load/stats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gradus::cli {
namespace {

double LatencyOf(int bucket) { return std::exp(bucket / 100.0); }

template <class Key>
uint64_t Total(const std::map<Key, uint64_t>& counts) {
  uint64_t total = 0;
  for (const auto& [key, count] : counts) total += count;
  return total;
}

}  // namespace

void Stats::AddCall(double microseconds, uint64_t steps_in_it) {
  ++calls_[static_cast<int>(std::lround(100 * std::log(std::max(microseconds, 1.0))))];
  steps += steps_in_it;
}

void Stats::Add(const Stats& other) {
  steps += other.steps;
  unsent += other.unsent;
  for (const auto& [bucket, count] : other.calls_) calls_[bucket] += count;
  for (const auto& [status, count] : other.errors) errors[status] += count;
  if (first_error.empty()) first_error = other.first_error;
}

double Stats::Percentile(double share) const {
  double left = share * static_cast<double>(Total(calls_));
  for (const auto& [bucket, count] : calls_) {
    left -= static_cast<double>(count);
    if (left <= 0) return LatencyOf(bucket);
  }
  return 0;
}

std::map<uint64_t, uint64_t> Stats::Histogram() const {
  std::map<uint64_t, uint64_t> bars;
  for (const auto& [bucket, count] : calls_)
    bars[std::bit_ceil(static_cast<uint64_t>(std::ceil(LatencyOf(bucket))))] += count;
  return bars;
}

uint64_t Stats::error_count() const { return Total(errors); }

}  // namespace gradus::cli
