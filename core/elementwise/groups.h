// Before a rule sees a gradient, it is split into groups, clipped, and given its weight decay.
#pragma once

#include <absl/container/inlined_vector.h>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

// A stretch of the gradient that is treated alike: the part of it that falls in one group.
struct Segment {
  size_t begin = 0;
  size_t size = 0;
  double rate_scale = 1;
  double weight_decay = 0;
  bool frozen = false;
};
using Segments = absl::InlinedVector<Segment, 1>;

// Gives one segment for each group, or a single one if there are no groups. If `rows` is set, it is
// in ascending order and the gradient has only those rows.
Segments SegmentsOf(const Spec& spec, size_t size, const std::optional<Rows>& rows);

// The factor min(1, C / (‖g‖ + 1e-6)), with one norm over all that is not frozen.
double ClipScale(const Clipping& clipping, const Vector& gradient, const Segments& segments);

// The gradient as the rule will see it, times each segment's rate scale: the g of a hypergradient.
Vector ScaledGradient(const Clipping& clipping, double clip_scale, const Segments& segments,
                      const Vector& gradient, const Vector& point);

}  // namespace gradus::core
