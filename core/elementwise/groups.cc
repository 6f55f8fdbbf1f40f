#include "gradus/core/elementwise/groups.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

double Length(const Vector& vector) {
  const double square = Dot(vector, vector);
  if (std::isfinite(square)) return std::sqrt(square);
  // The sum of squares has overflowed, so the vector is scaled down by a power of two first.
  constexpr double kShrink = 0x1p-600;
  const Vector shrunk = Scaled(kShrink, vector);
  return std::sqrt(Dot(shrunk, shrunk)) / kShrink;
}

}  // namespace

Segments SegmentsOf(const Spec& spec, size_t size, const std::optional<Rows>& rows) {
  const double decay = spec.hyperparameters["weight_decay"];
  if (spec.groups.empty()) return {{.size = size, .weight_decay = decay}};
  Segments segments;
  size_t group_end = 0;
  size_t begin = 0;
  for (const Group& group : spec.groups) {
    group_end += group.size;
    const size_t end =
        rows ? spec.row_size *
                   (std::ranges::lower_bound(*rows, group_end / spec.row_size) - rows->begin())
             : group_end;
    segments.push_back({begin, end - begin, group.learning_rate_scale.value_or(1),
                        group.weight_decay.value_or(decay), group.frozen});
    begin = end;
  }
  return segments;
}

double ClipScale(const Clipping& clipping, const Vector& gradient, const Segments& segments) {
  if (!clipping.max_norm) return 1;
  // The norm is taken over the whole gradient unless some of it is frozen, so that splitting the
  // parameters into groups changes no bit.
  Vector moving = gradient;
  if (std::ranges::any_of(segments, &Segment::frozen)) {
    moving = Scaled(1, gradient);
    for (const Segment& segment : segments) {
      if (segment.frozen)
        std::ranges::fill(moving.mutable_values<double>().subspan(segment.begin, segment.size), 0);
    }
  }
  return std::min(1.0, *clipping.max_norm / (Length(moving) + 1e-6));
}

Vector ScaledGradient(const Clipping& clipping, double clip_scale, const Segments& segments,
                      const Vector& gradient, const Vector& point) {
  const bool plain = std::ranges::all_of(segments, [](const Segment& segment) {
    return segment.rate_scale == 1 && segment.weight_decay == 0 && !segment.frozen;
  });
  if (plain && clipping == Clipping{}) return gradient;
  const double limit = clipping.max_value.value_or(kInfinity);
  Vector scaled = Vector::Allocate(DataType::kFloat64, gradient.size());
  for (const Segment& segment : segments) {
    for (size_t i = segment.begin; i < segment.begin + segment.size; ++i) {
      const double g =
          std::clamp(clip_scale * gradient[i], -limit, limit) + segment.weight_decay * point[i];
      scaled.mutable_values<double>()[i] = segment.frozen ? 0 : segment.rate_scale * g;
    }
  }
  return scaled;
}

}  // namespace gradus::core
