#include "gradus/core/settings/bounds.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

double BoundAt(const Vector& side, size_t i, double unbounded) {
  return side.empty() ? unbounded : EntryFor(side, i);
}

// The least T at or above `bound` that is not subnormal: the state holds no subnormals, so
// flushing one must not leave the box.
template <class T>
T RoundUp(double bound) {
  auto rounded = static_cast<T>(bound);
  if (rounded < bound) rounded = std::nextafter(rounded, std::numeric_limits<T>::infinity());
  if (std::fpclassify(rounded) != FP_SUBNORMAL) return rounded;
  return rounded > 0 ? std::numeric_limits<T>::min() : 0;
}

}  // namespace

absl::Status CheckOneOrEach(const Vector& setting, std::string_view name, size_t dimension) {
  if (setting.size() <= 1 || setting.size() == dimension) return absl::OkStatus();
  return Error(kWrongLength, "{} has {} values; it needs 1, or {} for one per parameter", name,
               setting.size(), dimension);
}

absl::StatusOr<Box> Box::Make(const Bounds& bounds, DataType type, size_t dimension) {
  if (!bounds.any()) return Box{};
  GRADUS_RETURN_IF_ERROR(CheckOneOrEach(bounds.lower, "bounds.lower", dimension));
  GRADUS_RETURN_IF_ERROR(CheckOneOrEach(bounds.upper, "bounds.upper", dimension));
  Box box{.lower = Vector::Allocate(type, dimension), .upper = Vector::Allocate(type, dimension)};
  return WithType(type, [&]<class T>(T) -> absl::StatusOr<Box> {
    for (size_t i = 0; i < dimension; ++i) {
      const double low = BoundAt(bounds.lower, i, -kInfinity);
      const double high = BoundAt(bounds.upper, i, kInfinity);
      T inner_low = RoundUp<T>(low);
      T inner_high = T{0} - RoundUp<T>(-high);
      if (!(low <= high && inner_low < kInfinity && inner_high > -kInfinity)) {
        return Error(kBadSetting, "bounds at index {} are [{}, {}], which holds no finite {}", i,
                     low, high, NameOf(type));
      }
      if (inner_low > inner_high) inner_low = inner_high = static_cast<T>(low);
      box.lower.mutable_values<T>()[i] = inner_low;
      box.upper.mutable_values<T>()[i] = inner_high;
    }
    return box;
  });
}

Vector Box::Clamp(const Vector& point) const {
  if (!bounded()) return point;
  Vector clamped = Vector::Allocate(point.type(), point.size());
  WithType(point.type(), [&]<class T>(T) {
    for (size_t i = 0; i < point.size(); ++i) {
      clamped.mutable_values<T>()[i] =
          std::clamp(point.values<T>()[i], lower.values<T>()[i], upper.values<T>()[i]);
    }
  });
  return clamped;
}

absl::Status CheckInside(const Bounds& bounds, const Vector& point, std::string_view name) {
  if (!bounds.any()) return absl::OkStatus();
  return WithType(point.type(), [&]<class T>(T) {
    for (size_t i = 0; i < point.size(); ++i) {
      const double low = BoundAt(bounds.lower, i, -kInfinity);
      const double high = BoundAt(bounds.upper, i, kInfinity);
      const T x = point.values<T>()[i];
      if (x < static_cast<T>(low) || x > static_cast<T>(high)) {
        return Error(kBadSetting, "{} is {} at index {}, outside its bounds [{}, {}]", name, x, i,
                     low, high);
      }
    }
    return absl::OkStatus();
  });
}

}  // namespace gradus::core
