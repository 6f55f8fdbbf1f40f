#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "gradus/core/search/search_state.h"

namespace gradus::core {

// A search for a step that meets the Wolfe conditions,
//
//   φ(a) ≤ c₁ a φ′(0)   and   |φ′(a)| ≤ c₂ |φ′(0)|,
//
// one sample at a time. In their weak form the second is only φ′(a) ≥ c₂ φ′(0). The search knows
// nothing of vectors, and all of it is a few numbers, so it can be saved between any two
// evaluations.
//
// Close to a minimum, differences in value sink into rounding while slopes stay accurate. So where
// the reported change is within `noise` of what the slopes predict by the trapezoid rule, the
// prediction is used instead. The first condition then reads φ′(a) ≤ (2c₁ − 1) φ′(0), which is the
// approximate Wolfe condition of Hager and Zhang.
class LineSearch {
 public:
  enum class Verdict : uint8_t {
    kAccept,  // The sample ends the search.
    kLower,   // It is the lowest acceptable sample so far, but the search goes on.
    kHigher,
  };

  LineSearch(const LineSearchOptions& options, double first_step);
  explicit LineSearch(const LineSearchState& saved) : state_(saved) {}

  const LineSearchState& state() const { return state_; }

  // Where to sample next.
  double step() const { return state_.step; }

  // Takes the sample at `step()`, and chooses the next step unless it accepts. A sample that is not
  // higher becomes `low`. With no `change`, the slopes predict it. `good_enough` waives the second
  // condition.
  Verdict Observe(std::optional<double> change, double slope, bool good_enough = false);

  // Whether a sample at `step()` is not worth the cost of its slope: it is too high whatever that
  // is, or plainly far too short.
  bool Rejects(double change) const { return IsTooHigh(change) || LongerStep(change); }
  // Takes such a sample.
  void ObserveRejected(double change);

  // Makes `step()` longer, for when it is too short to move the point. Gives false if it cannot.
  bool Lengthen();

  // Whether more samples would be wasted.
  bool exhausted() const;

  // Whether the lowest sample meets the conditions with a loose c₂, if not with the c₂ asked for.
  bool nearly_done() const;

 private:
  bool IsTooHigh(double change) const;
  std::optional<double> LongerStep(double change) const;
  double Extrapolate(const LineSample& previous) const;
  double Interpolate();

  LineSearchState state_;
};

// The minimiser of the cubic through two samples, or NaN if it has none.
double CubicMinimum(const LineSample& a, const LineSample& b);

}  // namespace gradus::core
