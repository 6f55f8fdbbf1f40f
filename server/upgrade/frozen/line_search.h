// The line search of release 0.1, and the ray along which it ran. See state.h.
#pragma once

#include "gradus/server/upgrade/frozen/state.h"

namespace gradus::upgrade::frozen {

struct Sample {
  double step = 0;
  double change = 0;
  double slope = 0;
};

class LineSearch {
 public:
  struct Terms {
    double slope;
    double wolfe_c2;
    double max_step;
    double noise;
  };
  enum class Verdict : uint8_t {
    kAccept,
    kLower,
    kHigher,
  };

  LineSearch(const Terms& terms, double first_step);
  explicit LineSearch(const Named<double>& saved);
  void Save(Named<double>& scalars) const;

  double step() const { return step_; }
  double max_step() const { return terms_.max_step; }
  Verdict Observe(double change, double slope, bool good_enough = false);
  bool Lengthen();

  bool exhausted() const;
  bool nearly_done() const { return low_.step > 0 && std::abs(low_.slope) <= 0.9 * -terms_.slope; }
  bool bracketed() const { return bracketed_ != 0; }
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
  double width_ = 0;
  double older_width_ = 0;
};

struct Ray {
  const Vector& origin;
  const Vector& direction;
  const Box& box;
  double max_move;

  double MaxStep() const;
  Vector At(double step) const;
};

Vector ClampMove(const Box& box, const Vector& point, const Vector& move);

Vector ProjectGradient(const Box& box, const Vector& point, const Vector& gradient);

}  // namespace gradus::upgrade::frozen
