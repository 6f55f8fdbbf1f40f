#pragma once

#include <string>
#include <vector>

namespace gradus::cli {

struct ChartPoint {
  double step;
  double value;
};

// A line through `points`, which are in order of step, drawn in Braille dots with the range of the
// values at its left. The scale is logarithmic if they are all positive.
std::string DrawChart(const std::vector<ChartPoint>& points, int columns, int rows);

}  // namespace gradus::cli
