// Two functions by their Taylor series. The C library's are quicker, but may differ in the last bit
// from one version to the next, and a replay must not.
#pragma once

namespace gradus::core {

// For x from 0 to 5.
constexpr double SeriesExp(double x) {
  double sum = 1;
  for (int k = 40; k > 0; --k) sum = 1 + sum * x / k;
  return sum;
}

// For x from 0 to π/2.
constexpr double SeriesSin(double x) {
  double sum = 1;
  for (int k = 24; k > 0; k -= 2) sum = 1 - sum * x * x / (k * (k + 1));
  return sum * x;
}

}  // namespace gradus::core
