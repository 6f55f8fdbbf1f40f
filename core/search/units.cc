#include "gradus/core/search/units.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

// A finite box says how far a parameter may have to go, up to this many times its size.
constexpr double kWidestUsefulBox = 10;

// A positive value is most often a misfit, which cannot fall below zero. A quartic falls to zero
// along a step whose slope promises this many times its value.
constexpr double kMostPromisedFall = 4;

// Where the sizes of the parameters say little, the first move is this share of them, or of 1.
constexpr double kModestShare = 0.1;

// A gradient whose entries cancel to this share comes from an objective that sees only differences
// between the parameters, such as the energy of a molecule.
constexpr double kCancelled = 1e-3;

}  // namespace

Vector FreeGradient(const Position& at) {
  if (!at.room.bounded()) return at.gradient;
  return Map([](double g, double down, double up) { return (g > 0 ? down : up) == 0 ? 0 : g; },
             at.gradient, at.room.lower, at.room.upper);
}

Units Units::WorkingIn(const Vector& own_scales) const {
  Units units = *this;
  if (!own_scales.empty()) units.working_ = own_scales;
  return units;
}

Vector Units::Divided(const Vector& vector) const {
  if (working_.size() > 1) return Over(vector, working_);
  return working_.empty() ? vector
                          : Map([unit = working_[0]](double x) { return x / unit; }, vector);
}

Vector Units::Multiplied(const Vector& vector) const {
  if (working_.size() > 1) return Times(vector, working_);
  return working_.empty() ? vector : Scaled(working_[0], vector);
}

Position Units::PositionOf(const EvaluatedPoint& at) const {
  Position position{Divided(at.point), Multiplied(at.gradient)};
  if (box_.bounded())
    position.room = {Divided(Plus(box_.lower, -1, at.point)),
                     Divided(Plus(box_.upper, -1, at.point))};
  return position;
}

Vector Units::Sizes(const Vector& point, const Vector& start, double share) const {
  Vector scales = has_scales() ? scales_ : start;
  if (scales.size() != point.size())
    scales = Vector::Filled(DataType::kFloat64, point.size(), scales[0]);
  const Vector sizes = Map(
      [=](double x, double scale) {
        return std::max(std::abs(x), share * (scale == 0 ? 1 : std::abs(scale)));
      },
      point, scales);
  if (!box_.bounded()) return sizes;
  return Map([](double size, double low,
                double high) { return high > low ? std::min(size, high - low) : size; },
             sizes, box_.lower, box_.upper);
}

Vector Units::Reach(const EvaluatedPoint& at, const Vector& start) const {
  const Vector sizes = Sizes(at.point, start);
  if (!box_.bounded()) return sizes;
  return Map([](double size, double x, double g, double low,
                double high) { return std::min(size, g > 0 ? x - low : high - x); },
             sizes, at.point, at.gradient, box_.lower, box_.upper);
}

// To first order, the move changes the value as much as moving every parameter by its size would.
double Units::FirstStep(const Position& at, std::optional<double> value) const {
  const Vector g = FreeGradient(at);
  const Vector magnitudes = Map([](double entry) { return std::abs(entry); }, g);
  const bool is_misfit = value > 0;
  const bool is_modest = !is_misfit || std::abs(Sum(g)) < kCancelled * Sum(magnitudes);
  const auto size_of = [&](double x, double width) {
    const double size = !working_.empty() || x == 0 ? 1 : std::abs(x);
    if (value && std::isfinite(width))
      return std::min(width, kWidestUsefulBox * std::max(size, 1.0));
    return is_modest ? kModestShare * std::min({size, width, 1.0}) : size;
  };
  const Vector sizes =
      Map(size_of, at.point,
          at.room.bounded() ? Plus(at.room.upper, -1, at.room.lower)
                            : Vector::Filled(DataType::kFloat64, g.size(), kInfinity));
  const double fall = Dot(sizes, magnitudes);
  return (is_misfit ? std::min(fall, kMostPromisedFall * value.value_or(0)) : fall) / Dot(g, g);
}

}  // namespace gradus::core
