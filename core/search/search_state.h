// What the searches remember between two evaluations. It is plain data, so a run can be saved in
// the middle of a line search. Every vector has the run's type and dimension, or is empty until it
// is first needed.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::core {

struct EvaluatedPoint {
  Vector point;
  Vector gradient;
  double value = 0;
  double gradient_norm = 0;  // max|g|, projected under bounds.

  bool operator==(const EvaluatedPoint&) const = default;
  GRADUS_FIELDS(point, gradient, value, gradient_norm)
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

  bool operator==(const LineSearchOptions&) const = default;
  GRADUS_FIELDS(initial_slope, wolfe_c2, max_step, noise)
};

struct LineSearchState {
  LineSearchOptions options;
  LineSample low;   // The lowest acceptable sample.
  LineSample high;  // The other end of the bracket, once there is one.
  double step = 0;  // Where to sample next.
  bool bracketed = false;
  uint32_t samples = 0;
  double width = 0;        // The width of the bracket one sample ago.
  double older_width = 0;  // Its width two samples ago.

  bool operator==(const LineSearchState&) const = default;
  GRADUS_FIELDS(options, low, high, step, bracketed, samples, width, older_width)
};

// s = x⁺ − x and y = g⁺ − g, over one iteration.
struct CurvaturePair {
  Vector s;
  Vector y;

  bool operator==(const CurvaturePair&) const = default;
  GRADUS_FIELDS(s, y)
};

// What the directions keep from one iteration to the next.
struct DirectionMemory {
  std::vector<CurvaturePair> pairs;  // L-BFGS's, oldest first.
  double gamma = 0;                  // s·y / y·y of its newest pair, or 0 before the first.
  double last_step = 0;              // Steepest descent's latest step length.

  bool operator==(const DirectionMemory&) const = default;
  GRADUS_FIELDS(pairs, gamma, last_step)
};

// The state of a method that runs line searches.
struct SearchState {
  EvaluatedPoint iterate;  // The latest accepted evaluation.
  EvaluatedPoint best;     // The lowest evaluation of all, accepted or not, without its gradient.

  // While this is unset, the query is the iterate itself.
  std::optional<LineSearchState> line_search;
  Vector direction;
  EvaluatedPoint lowest_trial;  // The evaluation at the line search's `low`.
  bool outdated = false;        // An update has changed the limits since the line search began.
  bool retrying = false;        // The line search before this one found no step.
  double relative_noise = 0;    // The share of a value that may be rounding error.

  double first_norm = 0;   // The first max|g| that was not zero.
  double least_norm = 0;   // The least max|g| of any iterate.
  uint64_t last_gain = 0;  // The iteration at which that norm, or the best value, last fell.

  DirectionMemory memory;

  bool operator==(const SearchState&) const = default;
  GRADUS_FIELDS(iterate, best, line_search, direction, lowest_trial, outdated, retrying,
                relative_noise, first_norm, least_norm, last_gain, memory)
};

// The state of conjugate gradient on a quadratic. Its direction is the point of the query.
struct LinearCgState {
  Vector iterate;
  Vector gradient;
  bool gradient_is_true = false;    // It was evaluated at the iterate, not updated from products.
  std::optional<double> true_norm;  // max|g| of the latest true gradient.
  double first_norm = 0;            // See SearchState::first_norm.

  bool operator==(const LinearCgState&) const = default;
  GRADUS_FIELDS(iterate, gradient, gradient_is_true, true_norm, first_norm)
};

}  // namespace gradus::core
