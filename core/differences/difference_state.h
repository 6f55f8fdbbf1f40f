// What a run remembers while it makes a gradient or a Jacobian from values. The outputs of a
// function are its value, or its residuals.

#pragma once

#include <cstdint>
#include <vector>

#include "gradus/core/request.h"

namespace gradus::core {

// The difference for one parameter, which gives one column of the Jacobian.
struct Column {
  uint32_t index = 0;
  double length = 0;
  int64_t side = 0;    // It is +1 or −1 once the function has failed on the other side.
  uint32_t tries = 0;  // How often the length has been corrected.

  bool operator==(const Column&) const = default;
  GRADUS_FIELDS(index, length, side, tries)
};

struct DifferenceState {
  Request wanted;  // The method's own request, which the run's query works towards.
  Vector start;

  // The query asks for the outputs at the wanted point unless `center` has them, and for either the
  // probes of the noise or these columns.
  Vector center;
  double probe_share = 0;  // The probes' spacing, as a share of the sizes; 0 if there are none.
  std::vector<Column> columns;
  Vector derivatives;  // The columns that are done, in a matrix that is laid out row by row.

  bool central = false;
  bool knows_noise = false;
  double noise = 0;        // The length of the outputs' error, or 0 if that is only rounding.
  double magnitude = 0;    // The length of the latest center.
  double response = 0;     // How much the outputs change if a parameter moves by its size.
  double noise_level = 0;  // The outputs' length plus their response, when the noise was measured.
  // The length that a parameter has needed, or 0 if the usual one serves. A least one is positive,
  // and a greatest one negative.
  Vector own_lengths;
  double peak_magnitude = 0;  // The most that the center has been where columns were made.
  double relative_error = 0;  // The share by which the latest Jacobian's columns may be wrong.

  // The gradient at the method's solution, or the latest one of an element-wise rule.
  Vector last_point;
  Vector last_gradient;
  double curvature = 0;  // The latest that two gradients have shown, in units of the sizes.

  bool operator==(const DifferenceState&) const = default;
  GRADUS_FIELDS(wanted, start, center, probe_share, columns, derivatives, central, knows_noise,
                noise, magnitude, response, noise_level, own_lengths, peak_magnitude,
                relative_error, last_point, last_gradient, curvature)
};

}  // namespace gradus::core
