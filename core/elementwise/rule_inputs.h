// What a rule is given at a step. The gradient is split into groups, clipped, and given its weight
// decay. The learning rate comes from the caller, a schedule or the hypergradient.

#pragma once

#include <absl/container/inlined_vector.h>
#include "gradus/core/base/error.h"
#include "gradus/core/settings/bounds.h"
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

// The schedule's factor on the learning rate. Moves are counted from 1.
double ScheduleFactor(const Schedule& schedule, uint64_t move);

// The rate that came with the evaluation, or else the session's rate under its schedule.
absl::StatusOr<double> ScheduledRate(const Spec& spec, uint64_t move, const Evaluation& evaluation);

// α ← max(α + η g·p, floor), for a rule whose rate follows its hypergradient. A parameter that p
// has pushed against its bound is left out of g·p, since no other rate would have moved it.
double AdaptedRate(const Spec& spec, const State& state, const Box& box, const Vector& gradient);

}  // namespace gradus::core
