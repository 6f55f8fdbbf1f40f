#pragma once

#include <string>
#include <vector>

namespace gradus::cli {

struct ChartPoint {
  double step;
  double value;
};

// Draws a line in Braille dots through `points`, which are in order of step, with the range of the
// values at its left. The scale is logarithmic if they are all positive.
std::string DrawChart(const std::vector<ChartPoint>& points, int columns, int rows);

}  // namespace gradus::cli
