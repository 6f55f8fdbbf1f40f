#pragma once

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"

namespace gradus::core {

// The bounds as methods use them, with a pair for every parameter, in the state's type.
struct Box {
  // Both are empty without bounds.
  Vector lower;
  Vector upper;

  // Rounds inwards, so that no point of the box is outside `bounds`. Where no value of `type` lies
  // between two bounds, the parameter is pinned to the nearest.
  static absl::StatusOr<Box> Make(const Bounds& bounds, DataType type, size_t dimension);

  bool bounded() const { return !lower.empty(); }
  Vector Clamp(const Vector& point) const;
};

// Refuses a point, called `name` in the message, that is outside `bounds` by more than rounding to
// the point's type explains.
absl::Status CheckInside(const Bounds& bounds, const Vector& point, std::string_view name);

// Refuses a setting that has neither one value for all parameters nor one for each, unless it is
// empty.
absl::Status CheckOneOrEach(const Vector& setting, std::string_view name, size_t dimension);

}  // namespace gradus::core
