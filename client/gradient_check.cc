// By Simpson's rule, with the gradient at both sides of x,
//
//   gᵢ(x) = (f(x + h) − f(x − h)) / 2h − (gᵢ(x + h) − 2gᵢ(x) + gᵢ(x − h)) / 6 + O(h⁴)
//
// so h can be long enough to stand clear of noise. A wrong gradient disagrees at every h, and so an
// entry is judged by the h that suits it best.

#include "gradus/client/gradient_check.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace gradus {
namespace {

// The values of h, as shares of the parameter's size: for a usual objective, for a noisy one, and
// for one that bends sharply.
constexpr std::array kDifferenceSteps{1e-4, 1e-2, 1e-6};

// The share of a value that may be rounding error.
constexpr double kValueRounding = 1e-15;

bool IsDefined(const ValueAndGradient& at) {
  return std::isfinite(at.value) &&
         std::ranges::all_of(at.gradient, [](double entry) { return std::isfinite(entry); });
}

absl::Status CheckOptions(const GradientCheckOptions& options, size_t dimension) {
  if (options.scales.size() > 1 && options.scales.size() != dimension) {
    return absl::InvalidArgumentError(
        absl::StrCat("scales has ", options.scales.size(), " values; it needs 1, or ", dimension));
  }
  if (!std::ranges::all_of(options.scales, [](double s) { return s > 0 && std::isfinite(s); }))
    return absl::InvalidArgumentError("every scale must be finite and above 0");
  if (std::ranges::any_of(options.entries, [&](size_t index) { return index >= dimension; }))
    return absl::InvalidArgumentError(absl::StrCat("entries must be from 0 to ", dimension - 1));
  return options.tolerance > 0 ? absl::OkStatus()
                               : absl::InvalidArgumentError("tolerance must be above 0");
}

struct Comparison {
  CheckedEntry entry;
  bool is_clear = false;  // The step was not lost in the rounding of the values.

  bool agrees = false;  // It is clear, and its error is within the tolerance.
  double step = 0;

  // One that agrees comes first, and then any that is clear. Of the others, the longest says most.
  auto rank() const { return std::tuple(!agrees, !is_clear, is_clear ? 0 : -step); }
};

Comparison Compare(size_t i, double h, const ValueAndGradient& below, const ValueAndGradient& at,
                   const ValueAndGradient& above, double tolerance) {
  const double g = at.gradient[i];
  if (!IsDefined(below) || !IsDefined(above)) return {{i, g}};
  const double rise = above.gradient[i] - below.gradient[i];
  const double bend = above.gradient[i] - 2 * g + below.gradient[i];
  const double difference = (above.value - below.value) / (2 * h) - bend / 6;
  double error = std::abs(g - difference);
  // Where the entry passes through zero, a wrong one shows only in how it changes.
  if (std::abs(g) < std::abs(rise))
    error = std::max(error, std::abs((above.value - 2 * at.value + below.value) / h - rise / 2));
  const double size = std::max({std::abs(g), std::abs(difference), std::abs(rise) / 2});
  const double rounding = kValueRounding * std::abs(at.value) / h / tolerance;
  const double share = error == 0 ? 0 : error / std::max(size, rounding);
  const bool is_clear = size > rounding && (above.value != at.value || below.value != at.value);
  return {{i, g, difference, share}, is_clear, is_clear && share <= tolerance, h};
}

}  // namespace

absl::StatusOr<GradientCheck> CheckGradient(const Objective& objective,
                                            std::span<const double> point,
                                            const GradientCheckOptions& options) {
  if (absl::Status status = CheckOptions(options, point.size()); !status.ok()) return status;
  GradientCheck check;
  std::vector<double> x(point.begin(), point.end());
  const auto evaluate = [&]() -> absl::StatusOr<ValueAndGradient> {
    ++check.evaluations;
    absl::StatusOr<ValueAndGradient> found = objective(x);
    if (!found.ok() || std::isnan(found->value) || found->gradient.size() == x.size()) return found;
    return absl::InvalidArgumentError(absl::StrCat("the gradient has ", found->gradient.size(),
                                                   " values; the point has ", x.size()));
  };
  const absl::StatusOr<ValueAndGradient> at = evaluate();
  if (!at.ok()) return at.status();
  if (!IsDefined(*at)) return absl::InvalidArgumentError("the objective is undefined at the point");

  std::vector<size_t> indices = options.entries;
  if (indices.empty()) {
    indices.resize(x.size());
    std::iota(indices.begin(), indices.end(), 0);
  }
  for (const size_t i : indices) {
    const double scale = options.scales.empty() ? 0 : options.scales[i % options.scales.size()];
    const double size = scale > 0 ? scale : point[i] != 0 ? std::abs(point[i]) : 1;
    Comparison best{{i, at->gradient[i]}};
    const auto try_step = [&](double step) -> absl::Status {
      x[i] = point[i] + step;
      const double h = x[i] - point[i];
      const absl::StatusOr<ValueAndGradient> above = evaluate();
      if (!above.ok()) return above.status();
      x[i] = point[i] - h;
      const absl::StatusOr<ValueAndGradient> below = evaluate();
      if (!below.ok()) return below.status();
      best = std::ranges::min(best, Compare(i, h, *below, *at, *above, options.tolerance), {},
                              &Comparison::rank);
      return absl::OkStatus();
    };
    std::vector<double> steps;
    steps.reserve(kDifferenceSteps.size() + 1);
    for (const double share : kDifferenceSteps) steps.push_back(share * size);
    // A parameter that is nearly zero may have a far larger scale.
    if (scale == 0 && size < kDifferenceSteps[1]) steps.push_back(kDifferenceSteps[0]);
    for (const double step : steps) {
      if (absl::Status status = try_step(step); !status.ok()) return status;
      if (best.agrees) break;
    }
    check.entries.push_back(best.entry);
    x[i] = point[i];
  }
  std::ranges::sort(check.entries, {},
                    [](const CheckedEntry& entry) { return std::pair(-entry.error, entry.index); });
  check.ok = check.entries.empty() || check.entries.front().error <= options.tolerance;
  return check;
}

}  // namespace gradus
