#pragma once

#include <cmath>
#include <cstdint>

#include "gradus/core/named.h"

namespace gradus::core {

// What is known of φ(step) = f(x + step·d) − f(x) at one step. NaN where f is undefined.
struct Sample {
  double step = 0;
  double change = 0;
  double slope = 0;
};

// A search for a step that meets the strong Wolfe conditions,
//
//   φ(a) ≤ c₁ a φ′(0)   and   |φ′(a)| ≤ c₂ |φ′(0)|,
//
// one sample at a time. It knows nothing of vectors, and all of it is a few numbers, so it can be
// saved between any two evaluations.
//
// Close to a minimum, differences in value sink into rounding while slopes stay accurate. So where
// the reported change is within `noise` of what the slopes predict by the trapezoid rule, the
// prediction is used instead. The first condition then reads φ′(a) ≤ (2c₁ − 1) φ′(0), which is the
// approximate Wolfe condition of Hager and Zhang.
class LineSearch {
 public:
  struct Terms {
    double slope;     // φ′(0), below zero.
    double flatness;  // c₂
    double max_step;  // A sample here that is still going down is accepted.
    double noise;
  };
  enum class Verdict : uint8_t {
    kAccept,  // The sample ends the search.
    kLower,   // It is the lowest acceptable one so far, but the search goes on.
    kHigher,
  };

  LineSearch(const Terms& terms, double first_step);
  explicit LineSearch(const Named<double>& saved);
  void Save(Named<double>& scalars) const;

  // Where to sample next.
  double step() const { return step_; }
  double max_step() const { return terms_.max_step; }
  // Takes the sample at `step()`, and chooses the next step unless it accepts. `good_enough` waives
  // the second condition.
  Verdict Observe(double change, double slope, bool good_enough = false);
  // For when `step()` is too short to move the point. False if it cannot grow.
  bool Lengthen();

  // Whether more samples would be wasted.
  bool exhausted() const;
  // Whether the lowest sample meets the conditions with c₂ = 0.9, if not with the c₂ asked for.
  bool nearly_done() const { return low_.step > 0 && std::abs(low_.slope) <= 0.9 * -terms_.slope; }
  bool bracketed() const { return bracketed_ != 0; }
  // The lowest acceptable sample, and if bracketed, the other end of the bracket.
  const Sample& low() const { return low_; }
  const Sample& high() const { return high_; }

 private:
  static void Numbers(auto& self, auto visit);
  double Extrapolate(const Sample& previous) const;
  double Interpolate();

  Terms terms_{};
  Sample low_;
  Sample high_;
  double step_ = 0;
  double bracketed_ = 0;
  double samples_ = 0;
  double width_ = 0;        // Of the bracket one sample ago,
  double older_width_ = 0;  // and two.
};

// The minimiser of the cubic through two samples; NaN if it has none.
double CubicMinimum(const Sample& a, const Sample& b);

}  // namespace gradus::core
