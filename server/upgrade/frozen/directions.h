// The search directions of release 0.1. See state.h.
#pragma once

#include <memory>

#include "gradus/server/upgrade/frozen/state.h"

namespace gradus::upgrade::frozen {

struct Move {
  struct End {
    Vector point;
    Vector gradient;
    double value;
  };
  End from;
  End to;
  Vector direction;
  double step;
};

struct Proposal {
  Vector direction;
  double step;
};

class Direction {
 public:
  virtual ~Direction() = default;

  virtual double wolfe_c2() const = 0;

  virtual Proposal Next(const Move& move, const Box& box, NextState& next_state) const = 0;

  virtual void Forget(NextState& /*next_state*/) const {}
};

std::unique_ptr<Direction> DirectionOf(const Spec& spec);

inline double FletcherReevesBeta(const Vector& gradient, const Vector& previous) {
  return Dot(gradient, gradient) / Dot(previous, previous);
}

}  // namespace gradus::upgrade::frozen
