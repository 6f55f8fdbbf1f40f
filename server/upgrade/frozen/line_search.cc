#include "gradus/server/upgrade/frozen/line_search.h"

#include <limits>
#include <utility>

namespace gradus::upgrade::frozen {
namespace {

constexpr double kSufficientDecrease = 1e-4;
constexpr double kMostSamples = 40;

double RoughPower(double base, double exponent) {
  double power = 1;
  for (int digit = 0; digit < 12; ++digit) {
    base = std::sqrt(base);
    exponent *= 2;
    if (exponent >= 1) {
      power *= base;
      exponent -= 1;
    }
  }
  return power;
}

double CubicMinimum(const Sample& a, const Sample& b) {
  const double width = b.step - a.step;
  const double mean = (b.change - a.change) / width;
  const double scale =
      std::copysign(std::max({std::abs(a.slope), std::abs(b.slope), std::abs(mean)}), width);
  const double s = a.slope / scale;
  const double c = s + b.slope / scale - 2 * (mean / scale);
  const double q = mean / scale - s - c;
  const double root = std::sqrt(q * q - 3 * c * s);
  const double t = q > 0 ? -s / (q + root) : (root - q) / (3 * c);
  return std::isfinite(t) ? a.step + t * width : std::numeric_limits<double>::quiet_NaN();
}

double ShareOfBracket(const Sample& low, const Sample& high) {
  const double width = high.step - low.step;
  const double rise = high.change - low.change - low.slope * width;
  const double p = (high.slope - low.slope) * width / rise;
  if (high.change > low.change && p > 3) {
    return RoughPower(low.slope / (low.slope - high.slope), 1 / (p - 1));
  }
  return (CubicMinimum(low, high) - low.step) / width;
}

template <class T>
double Wall(const Ray& ray, size_t i) {
  constexpr double kLargest = std::numeric_limits<T>::max();
  const bool up = ray.direction.values<T>()[i] > 0;
  if (!ray.box.bounded()) return up ? kLargest : -kLargest;
  return std::clamp<double>((up ? ray.box.upper : ray.box.lower).values<T>()[i], -kLargest,
                            kLargest);
}

}  // namespace

void LineSearch::Numbers(auto& self, auto visit) {
  visit("first_slope", self.terms_.slope);
  visit("flatness", self.terms_.wolfe_c2);
  visit("max_step", self.terms_.max_step);
  visit("noise", self.terms_.noise);
  visit("low_step", self.low_.step);
  visit("low_change", self.low_.change);
  visit("low_slope", self.low_.slope);
  visit("high_step", self.high_.step);
  visit("high_change", self.high_.change);
  visit("high_slope", self.high_.slope);
  visit("step", self.step_);
  visit("bracketed", self.bracketed_);
  visit("samples", self.samples_);
  visit("width", self.width_);
  visit("older_width", self.older_width_);
}

LineSearch::LineSearch(const Terms& terms, double first_step)
    : terms_(terms), low_{.slope = terms.slope}, step_(std::min(first_step, terms.max_step)) {}

LineSearch::LineSearch(const Named<double>& saved) {
  Numbers(*this, [&](const char* name, double& number) { number = saved[name]; });
}

void LineSearch::Save(Named<double>& scalars) const {
  Numbers(*this, [&](const char* name, double number) { scalars.Set(name, number); });
}

LineSearch::Verdict LineSearch::Observe(double change, double slope, bool good_enough) {
  constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
  ++samples_;
  Sample sample{.step = step_, .change = change, .slope = slope};
  if (!std::isfinite(change) || !std::isfinite(slope)) sample = {step_, kUndefined, kUndefined};
  const double predicted = low_.change + (step_ - low_.step) * (low_.slope + slope) / 2;
  if (std::abs(sample.change - predicted) <= terms_.noise) sample.change = predicted;

  const bool decreased = sample.change <= kSufficientDecrease * step_ * terms_.slope;
  if (!decreased || sample.change > low_.change) {
    high_ = sample;
    bracketed_ = 1;
    step_ = Interpolate();
    return Verdict::kHigher;
  }
  if (good_enough || std::abs(slope) <= terms_.wolfe_c2 * -terms_.slope ||
      (slope < 0 && step_ >= terms_.max_step)) {
    return Verdict::kAccept;
  }
  const Sample previous = std::exchange(low_, sample);
  if ((slope > 0) == (sample.step > previous.step)) {
    high_ = previous;
    bracketed_ = 1;
  }
  step_ = bracketed() ? Interpolate() : Extrapolate(previous);
  return Verdict::kLower;
}

double LineSearch::Extrapolate(const Sample& previous) const {
  const double stride = low_.step - previous.step;
  double guess = CubicMinimum(previous, low_);
  if (!(guess > low_.step)) guess = low_.step + stride * low_.slope / (previous.slope - low_.slope);
  const double furthest = low_.step + (guess > low_.step ? 20 : 4) * stride;
  return std::min({guess > low_.step ? guess : furthest, furthest, terms_.max_step});
}

double LineSearch::Interpolate() {
  const double width = std::abs(high_.step - low_.step);
  double share = 0.5;
  if (std::isnan(high_.change)) {
    if (low_.step == 0 && samples_ > 2) share = 0.1;
  } else if (older_width_ == 0 || width < 0.66 * older_width_) {
    const double modelled = ShareOfBracket(low_, high_);
    if (modelled > 0 && modelled < 1) share = std::clamp(modelled, 1e-6, 0.99);
  }
  older_width_ = std::exchange(width_, width);
  return low_.step + share * (high_.step - low_.step);
}

bool LineSearch::Lengthen() {
  if (bracketed() || !(step_ > 0 && step_ < terms_.max_step)) return false;
  step_ = std::min(4 * step_, terms_.max_step);
  return true;
}

bool LineSearch::exhausted() const {
  if (samples_ >= kMostSamples) return true;
  if (!bracketed()) return false;
  const double width = std::abs(high_.step - low_.step);
  const bool contradicted =
      high_.slope * low_.slope > 0 && width * std::abs(low_.slope) <= terms_.noise;
  return contradicted || width <= 1e-10 * low_.step;
}

double Ray::MaxStep() const {
  double most = std::min(max_move / MaxAbs(direction), std::numeric_limits<double>::max());
  WithType(origin.type(), [&]<class T>(T) {
    for (size_t i = 0; i < origin.size(); ++i) {
      const double d = direction.values<T>()[i];
      if (d != 0) most = std::min(most, (Wall<T>(*this, i) - origin.values<T>()[i]) / d);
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
      const double wall = Wall<T>(*this, i);
      double reached = x;
      if (d != 0) {
        reached = x + std::clamp(step * d, -max_move, max_move);
        const bool there =
            step * (1 + 2 * double{std::numeric_limits<T>::epsilon()}) >= (wall - x) / d;
        if (there && std::abs(wall - x) <= max_move) reached = wall;
        reached = d > 0 ? std::min(reached, wall) : std::max(reached, wall);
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

}  // namespace gradus::upgrade::frozen
