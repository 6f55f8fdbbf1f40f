#include "gradus/core/search/ray.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {
namespace {

// Where coordinate `i` must stop. Without a bound that is the largest finite number.
template <class T>
double Limit(const Ray& ray, size_t i) {
  constexpr double kLargest = std::numeric_limits<T>::max();
  const bool up = ray.direction.values<T>()[i] > 0;
  if (!ray.box.bounded()) return up ? kLargest : -kLargest;
  return std::clamp<double>((up ? ray.box.upper : ray.box.lower).values<T>()[i], -kLargest,
                            kLargest);
}

}  // namespace

double Ray::MaxStep() const {
  double most = std::min(max_move / MaxAbs(direction), std::numeric_limits<double>::max());
  WithType(origin.type(), [&]<class T>(T) {
    for (size_t i = 0; i < origin.size(); ++i) {
      const double d = direction.values<T>()[i];
      if (d != 0) most = std::min(most, (Limit<T>(*this, i) - origin.values<T>()[i]) / d);
    }
  });
  return most;
}

Vector Ray::At(double step) const {
  Vector point = Vector::Allocate(origin.type(), origin.size());
  WithType(origin.type(), [&]<class T>(T) {
    for (size_t i = 0; i < origin.size(); ++i) {
      const T x = origin.values<T>()[i];
      const double d = direction.values<T>()[i];
      const double limit = Limit<T>(*this, i);
      double reached = x;
      if (d != 0) {
        reached = x + std::clamp(step * d, -max_move, max_move);
        // The direction was rounded to T, so a move meant for the limit may fall that much short.
        const bool there =
            step * (1 + 2 * double{std::numeric_limits<T>::epsilon()}) >= (limit - x) / d;
        if (there && std::abs(limit - x) <= max_move) reached = limit;
        reached = d > 0 ? std::min(reached, limit) : std::max(reached, limit);
      }
      auto rounded = static_cast<T>(reached);
      if (std::abs(double{rounded} - x) > max_move) rounded = std::nextafter(rounded, x);
      point.mutable_values<T>()[i] = std::fpclassify(rounded) == FP_SUBNORMAL ? 0 : rounded;
    }
  });
  return point;
}

Vector ClampMove(const Box& box, const Vector& point, const Vector& move) {
  Vector clamped = Vector::Allocate(DataType::kFloat64, point.size());
  for (size_t i = 0; i < point.size(); ++i) {
    clamped.mutable_values<double>()[i] =
        std::clamp(move[i], box.lower[i] - point[i], box.upper[i] - point[i]);
  }
  return clamped;
}

Vector ProjectGradient(const Box& box, const Vector& point, const Vector& gradient) {
  return box.bounded() ? Scaled(-1, ClampMove(box, point, Scaled(-1, gradient))) : gradient;
}

}  // namespace gradus::core
