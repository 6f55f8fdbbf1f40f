// A search that is stuck evaluates at x + δ and x + 2δ, where δ is tiny and downhill in every
// parameter. Over so short a way a smooth objective is a quadratic, so whatever departs from one is
// noise, a kink or a wrong gradient, and the three evaluations tell these apart.

#pragma once

#include "gradus/core/search/search_state.h"

namespace gradus::core {

struct ProbeFindings {
  double value_noise = 0;
  double slope_noise = 0;       // The largest error in an entry of the gradient, times its reach.
  double slope_change = 0;      // The same for how much the gradient changes over δ.
  Vector steady_gradient;       // It has the entries that the probes hardly change, and zeros.
  bool is_clear = false;        // The steepest parameter's gradient stands well clear of its noise.
  bool is_flat = false;         // Neither the value nor the gradient changes at all.
  bool wrong_gradient = false;  // The values do not change as the gradients say.
  // The two probes agree with each other and not with the iterate, which lies on a kink or was
  // evaluated wrongly.
  bool odd_gradient = false;
  bool odd_value = false;
};

// Gives δ. `reach` is that of Units::Reach.
Vector ProbeMove(const EvaluatedPoint& at, const Vector& reach);

// `known_noise` is the error that the values are already known to have. It is infinite if the
// search does not use them. `range` is the most that they have been, in magnitude.
ProbeFindings ReadProbes(const EvaluatedPoint& at, const EvaluatedPoint& nearer,
                         const EvaluatedPoint& further, const Vector& reach, double known_noise,
                         double range);

}  // namespace gradus::core
