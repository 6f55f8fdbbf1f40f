// What the searches remember between two evaluations. It is plain data, so a run can be saved in
// the middle of a line search. Every vector has the run's type and dimension, or is empty until it
// is first needed.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

struct EvaluatedPoint {
  Vector point;
  Vector gradient;
  double value = 0;
  double gradient_norm = 0;  // max|g|, projected under bounds.
  // Under gradients_only, `value` is the integral of the gradient along the path, and this is the
  // value that came with the evaluation.
  std::optional<double> reported_value;

  bool operator==(const EvaluatedPoint&) const = default;
  GRADUS_FIELDS(point, gradient, value, gradient_norm, reported_value)
};

// What is known of φ(step) = f(x + step·d) − f(x) at one step. Both numbers are NaN where f is
// undefined.
struct LineSample {
  double step = 0;
  double change = 0;
  double slope = 0;

  bool operator==(const LineSample&) const = default;
  GRADUS_FIELDS(step, change, slope)
};

// What a line search is given at its start.
struct LineSearchOptions {
  double initial_slope = 0;  // φ′(0), which is below zero.
  double wolfe_c2 = 0;
  double max_step = 0;  // A sample here that is still going down is accepted.
  double noise = 0;     // A difference in value of up to this may be rounding error.
  bool weak = false;    // The slope at an accepted step may be as far above zero as it likes.

  bool operator==(const LineSearchOptions&) const = default;
  GRADUS_FIELDS(initial_slope, wolfe_c2, max_step, noise, weak)
};

struct LineSearchState {
  LineSearchOptions options;
  LineSample low;   // The lowest acceptable sample.
  LineSample high;  // The other end of the bracket, once there is one.
  double step = 0;  // Where to sample next.
  bool bracketed = false;
  uint32_t samples = 0;
  double width = 0;             // The width of the bracket one sample ago.
  double older_width = 0;       // Its width two samples ago.
  uint32_t contradictions = 0;  // The samples that do not fit a smooth function.

  bool operator==(const LineSearchState&) const = default;
  GRADUS_FIELDS(options, low, high, step, bracketed, samples, width, older_width, contradictions)
};

// s = x⁺ − x and y = g⁺ − g, over one iteration.
struct CurvaturePair {
  Vector s;
  Vector y;
  double sy = 0;  // s·y. It is set once the pair is in its final form.

  bool operator==(const CurvaturePair&) const = default;
  GRADUS_FIELDS(s, y, sy)
};

// The part that one diagonal matrix has in the initial matrix of L-BFGS.
struct ShapeFit {
  double misfit = 1;  // How badly it has predicted recent pairs. It is at least 1.
  double weight = 0;

  bool operator==(const ShapeFit&) const = default;
  GRADUS_FIELDS(misfit, weight)
};

// A diagonal estimate of the inverse Hessian. It is empty until it has seen a pair.
struct LearnedDiagonal {
  Vector s_squares;  // The fading sum of s² / s·y.
  Vector y_squares;  // The fading sum of y² / s·y.
  Vector entries;    // The largest is 1.
  uint64_t pairs_seen = 0;

  bool operator==(const LearnedDiagonal&) const = default;
  GRADUS_FIELDS(s_squares, y_squares, entries, pairs_seen)
};

// What the directions keep from one iteration to the next, in the search's units.
struct DirectionMemory {
  std::vector<CurvaturePair> pairs;  // L-BFGS's, oldest first.
  LearnedDiagonal diagonal;
  std::vector<ShapeFit> shapes;  // In the order of InitialMatrix's shapes, the identity first.
  double last_step = 0;          // Steepest descent's latest step length.

  bool operator==(const DirectionMemory&) const = default;
  GRADUS_FIELDS(pairs, diagonal, shapes, last_step)
};

// What a search has seen of the objective, by which convergence.h judges its iterate.
struct Evidence {
  Vector peak_gradient;        // The largest |g| of each parameter at any iterate. It may be empty.
  double fall = 0;             // How far the value has fallen since the start.
  double least_curvature = 0;  // In units of the parameters' sizes; 0 before the first.
  // The change in value over the square of the relative move, when a parameter that is far beyond
  // its scale last moved.
  std::optional<double> far_response;
  double value_noise = 0;     // As measured, or 0.
  double slope_noise = 0;     // Likewise.
  uint64_t last_flatter = 0;  // The iteration at which the slope last reached a new low.
  uint32_t passes = 0;        // The iterations running on which the stop rule has held.
  // While the search tries the parameters that have not yet responded, this is their number.
  uint64_t unexplored = 0;
  uint32_t probe_widenings = 0;  // How often δ has proved too short to show anything. See probe.h.

  bool operator==(const Evidence&) const = default;
  GRADUS_FIELDS(peak_gradient, fall, least_curvature, far_response, value_noise, slope_noise,
                last_flatter, passes, unexplored, probe_widenings)
};

// How far a search had come at some iteration.
struct Milestone {
  uint64_t iteration = 0;
  double value = 0;
  double slope = 0;

  bool operator==(const Milestone&) const = default;
  GRADUS_FIELDS(iteration, value, slope)
};

// Two evaluations beside the iterate, which show why a search is stuck. See probe.h.
struct ProbeState {
  EvaluatedPoint nearer;  // It is empty until the first has been answered.

  bool operator==(const ProbeState&) const = default;
  GRADUS_FIELDS(nearer)
};

// The state of a method that runs line searches.
struct SearchState {
  // These stand in for scales that are not given. They are the initial point, less where that has
  // proved too large.
  Vector start;
  EvaluatedPoint iterate;  // The latest accepted evaluation.
  EvaluatedPoint best;     // The lowest evaluation of all, accepted or not, without its gradient.

  // At most one of these two is set. While neither is, the query is the iterate itself.
  std::optional<LineSearchState> line_search;
  std::optional<ProbeState> probe;
  Vector direction;
  EvaluatedPoint lowest_trial;  // The evaluation at the line search's `low`.
  bool outdated = false;        // An update has changed the limits since the line search began.
  double relative_noise = 0;    // The share of a value that may be rounding error.

  Evidence evidence;
  Milestone last_gain;  // Where the value or the slope last fell by enough to count.
  std::optional<Milestone> last_stuck;  // Where the search was last stuck, and so started afresh.
  uint32_t vain_starts = 0;             // The fresh starts since the last that gained anything.
  std::string success;  // If this is set, it says why the iterate is taken for a minimum.

  Vector own_scales;  // The units that it has worked in since it last started afresh, if it has.
  DirectionMemory memory;

  bool operator==(const SearchState&) const = default;
  GRADUS_FIELDS(start, iterate, best, line_search, probe, direction, lowest_trial, outdated,
                relative_noise, evidence, last_gain, last_stuck, vain_starts, success, own_scales,
                memory)
};

// The state of conjugate gradient on a quadratic. Its direction is the point of the query.
struct LinearCgState {
  Vector iterate;
  Vector gradient;
  bool gradient_is_true = false;    // It was evaluated at the iterate, not updated from products.
  std::optional<double> true_norm;  // max|g| of the latest true gradient.
  double first_norm = 0;            // The first max|g| that was not zero.
  double gain = 0;                  // The largest max|Ad| / max|d| so far.
  bool at_floor = false;            // The true gradient has fallen far, and falls no more.

  bool operator==(const LinearCgState&) const = default;
  GRADUS_FIELDS(iterate, gradient, gradient_is_true, true_norm, first_norm, gain, at_floor)
};

}  // namespace gradus::core
