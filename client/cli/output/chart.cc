#include "gradus/client/cli/output/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace gradus::cli {

std::string DrawChart(const std::vector<ChartPoint>& points, int columns, int rows) {
  constexpr int kLabelWidth = 11;
  // The bit of each dot in a Braille cell, which is two dots wide and four high.
  constexpr std::array<std::array<int, 2>, 4> kDots{{{1, 8}, {2, 16}, {4, 32}, {64, 128}}};
  if (points.empty()) return "";
  const int cells = std::max(1, columns - kLabelWidth - 2);
  const auto [least, most] = std::ranges::minmax(points, {}, &ChartPoint::value);
  const auto scaled = [positive = least.value > 0](double value) {
    return positive ? std::log(value) : value / 2;
  };
  const auto dot = [](double along, double length, int dots) {
    return length > 0 ? static_cast<int>(std::lround(along / length * (dots - 1))) : 0;
  };

  std::vector<std::vector<int>> grid(rows, std::vector<int>(cells));
  int last_x = 0;
  int last_y = -1;
  for (const ChartPoint& point : points) {
    const int x = dot(point.step - points[0].step, points.back().step - points[0].step, 2 * cells);
    const int y = dot(scaled(most.value) - scaled(point.value),
                      scaled(most.value) - scaled(least.value), 4 * rows);
    if (last_y < 0) last_y = y;
    const int length = std::max({1, x - last_x, std::abs(y - last_y)});
    for (int i = 1; i <= length; ++i) {
      const int across = last_x + (x - last_x) * i / length;
      const int down = last_y + (y - last_y) * i / length;
      grid[down / 4][across / 2] |= kDots[down % 4][across % 2];
    }
    last_x = x;
    last_y = y;
  }

  std::string text;
  for (int row = 0; row < rows; ++row) {
    const std::string label =
        row == 0 || row == rows - 1 ? fmt::format("{:.4g}", (row == 0 ? most : least).value) : "";
    text += fmt::format("{:>{}} │", label, kLabelWidth);
    for (const int cell : grid[row]) {  // This is the UTF-8 encoding of U+2800 + cell.
      text +=
          {'\xE2', static_cast<char>(0xA0 | cell >> 6), static_cast<char>(0x80 | (cell & 0x3F))};
    }
    text += '\n';
  }
  return text;
}

}  // namespace gradus::cli
