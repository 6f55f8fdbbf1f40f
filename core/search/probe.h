// A search that is stuck evaluates at x + δ and x + 2δ, where δ is tiny and downhill in every
// parameter. Over so short a way a smooth objective is a quadratic, so whatever departs from one is
// noise, a kink or a wrong gradient, and the three evaluations tell these apart.
//
// An objective that rounds its argument or its result is a staircase. Within one step it shows
// nothing, and the edge of a step looks like a kink, so δ is widened until the steps look like
// noise.

#pragma once

#include "gradus/core/search/search_state.h"

namespace gradus::core {

struct ProbeFindings {
  double value_noise = 0;
  double slope_noise = 0;       // The largest error in an entry of the gradient, times its reach.
  double slope_change = 0;      // The same for how much the gradient changes over δ.
  Vector steady_gradient;       // It has the entries that the probes hardly change, and zeros.
  bool is_clear = false;        // The steepest parameter's gradient stands well clear of its noise.
  bool wrong_gradient = false;  // The values do not change as the gradients say.
  // The two probes agree with each other and not with the iterate, which lies on a kink or was
  // evaluated wrongly.
  bool odd_gradient = false;
  bool odd_value = false;
  // These two are set only on a staircase.
  Vector unchanged_gradient;  // It has the entries that the probes do not change at all, and zeros.
  double step_in_value = 0;   // The most that a probe changes the value.
};

// Gives δ. `reach` is that of Units::Reach.
Vector ProbeMove(const EvaluatedPoint& at, const Vector& reach, uint32_t widenings);
bool CanWidenProbe(DataType type, uint32_t widenings);

// Whether the objective gave the very same answer at two points.
bool OnOneStep(const EvaluatedPoint& a, const EvaluatedPoint& b);

// Whether two points are so far apart that, if they are on one step, the first δ is too short.
bool AreFarApart(const EvaluatedPoint& a, const EvaluatedPoint& b, const Vector& sizes);

// Gives the entries of the gradient at `at` that a move to `trial` should have changed and has not,
// and zeros.
Vector UnmovedGradient(const EvaluatedPoint& at, const EvaluatedPoint& trial);

// `known_noise` is the error that the values are already known to have. It is infinite if the
// search does not use them. `range` is the most that they have been, in magnitude.
ProbeFindings ReadProbes(const EvaluatedPoint& at, const EvaluatedPoint& nearer,
                         const EvaluatedPoint& further, const Vector& reach,
                         const Evidence& evidence, double known_noise, double range);

}  // namespace gradus::core
