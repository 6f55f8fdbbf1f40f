// How large the parameters are. A search works in the units of the run's scales, and judges its
// progress by the parameters' own sizes, so nothing that it does depends on the user's units.

#pragma once

#include <optional>

#include "gradus/core/search/search_state.h"
#include "gradus/core/settings/bounds.h"

namespace gradus::core {

// An evaluated point in the search's units.
struct Position {
  Vector point;
  Vector gradient;
  Box room;  // The least and the greatest move that the bounds allow from there.
};

// The gradient, with a zero for each parameter that it presses against a bound.
Vector FreeGradient(const Position& at);

class Units {
 public:
  // `scales` is empty, or has one value for all parameters, or one for each.
  Units(const Vector& scales, Box box) : scales_(scales), working_(scales), box_(std::move(box)) {}

  // The same sizes, for a search that works in units of its own choice, unless those are empty.
  Units WorkingIn(const Vector& own_scales) const;

  const Box& box() const { return box_; }
  bool has_scales() const { return !scales_.empty(); }

  // Takes a point or a move into the search's units.
  Vector Divided(const Vector& vector) const;
  // Takes a gradient into the search's units, or a move out of them.
  Vector Multiplied(const Vector& vector) const;
  Position PositionOf(const EvaluatedPoint& at) const;

  // The size of each parameter at `point`: its magnitude, but at least `share` of its scale, and at
  // most the width of its box. A scale that is not given is the magnitude at `start`, or else 1.
  Vector Sizes(const Vector& point, const Vector& start, double share = 1) const;

  // How far each parameter could go downhill: by its size, or to its bound if that is nearer.
  Vector Reach(const EvaluatedPoint& at, const Vector& start) const;

  // The step along the free gradient for a trial that has no curvature to go by. `value` is the
  // objective's, if the search uses values.
  double FirstStep(const Position& at, std::optional<double> value) const;

 private:
  Vector scales_;
  Vector working_;
  Box box_;
};

}  // namespace gradus::core
