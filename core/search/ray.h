#pragma once

#include "gradus/core/settings/bounds.h"

namespace gradus::core {

// The points origin + step·direction that may be asked about: finite, inside the box, and within
// `max_move` of the origin in every coordinate. The vectors have the state's type.
struct Ray {
  const Vector& origin;
  const Vector& direction;
  const Box& box;
  double max_move;

  double MaxStep() const;
  // A coordinate that reaches a bound lands exactly on it.
  Vector At(double step) const;
};

// Cuts `move` back in each coordinate so that point + move is in the box. The result is float64.
Vector ClampMove(const Box& box, const Vector& point, const Vector& move);

// The projected gradient, x − clamp(x − g).
Vector ProjectGradient(const Box& box, const Vector& point, const Vector& gradient);

}  // namespace gradus::core
