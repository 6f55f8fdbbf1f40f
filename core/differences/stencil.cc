#include "gradus/core/differences/stencil.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

// The probes lie along a line, at these multiples of their spacing. Equal gaps would hide the
// rounding of printed numbers.
constexpr std::array<double, Stencil::kMostProbes> kProbePlaces{1.0, 2.618, 3.3, 4.9};
// The first spacing is so short that curvature does not show. It grows while most outputs stay as
// they are, and the changes of the rest are rough by this share.
constexpr double kFirstProbeShare = 1e-9;
constexpr double kProbeGrowth = 300;
constexpr double kRoughShare = 1e-2;
constexpr double kWidestProbeShare = 1e-2;
// Noise under this many units of the last place is taken for rounding, which follows the outputs.
constexpr double kRoundingUnits = 30;
// Any other noise is measured again once the outputs have fallen to this share.
constexpr double kFallBeforeProbing = 1e-3;

// A difference is lost if it is under this many times the noise, or under this share of a typical
// one where the noise is large. It is then made again, to come out ten times as large as that.
// Central columns of a Jacobian must clear the square, since the last digits may be all that tells
// two of them apart.
constexpr double kClearOfNoise = 1e4;
constexpr double kShareOfTypical = 0.03;
constexpr double kMargin = 10;
constexpr double kMostGrowth = 1e3;
constexpr uint32_t kMostTries = 6;
// A model may fail by chance, so a column is given up only after this many failures.
constexpr uint32_t kMostFailures = 5;
// No difference is longer than this share of its parameter's size, or of 1.
constexpr double kLongestShare = 0.05;

// A parameter's size may be far more than the distance over which it acts, as that of a date is, or
// the 1 that stands in for zero. A move that changes the outputs by the first share of the most
// that they have been is too long, and is made again to change them by the second.
constexpr double kTooLargeChange = 1e-3;
constexpr double kSmallChange = 1e-5;
constexpr double kTooLargeInNoise = 0.3;
// For the same reason, a size is at most this many times a scale that the user has given.
constexpr double kMostScales = 1e3;

// For the difference of a parameter that passes near zero, its size is at least this share of its
// start. A forward difference of a value cannot tell that it is lost, and so takes the second.
constexpr double kLeastShareOfStart = 1e-6;
constexpr double kLeastShareOfStartForward = 0.1;

// The cube root to within a few percent. Square roots round the same way everywhere, which cbrt
// does not.
double RoughCubeRoot(double x) {
  double root = 1;
  for (int term = 0; term < 5; ++term) root *= x = std::sqrt(std::sqrt(x));
  return root;
}

// Σ wᵢ fᵢ / ‖w‖, for the weights w of the highest divided difference. A polynomial of lower degree
// gives zero, and independent errors keep their size.
Vector Roughness(std::span<const double> places, std::span<const Vector> changes) {
  Vector sum = Vector::Filled(DataType::kFloat64, changes[0].size(), 0);
  double squares = 0;
  for (size_t i = 0; i < places.size(); ++i) {
    double weight = 1;
    for (size_t k = 0; k < places.size(); ++k) weight /= k == i ? 1 : places[i] - places[k];
    AddScaled(sum, weight, changes[i]);
    squares += weight * weight;
  }
  return Scaled(1 / std::sqrt(squares), sum);
}

}  // namespace

Stencil::Stencil(const Spec& spec, const Box& box, DifferenceState& state)
    : spec_(spec),
      box_(box),
      state_(state),
      x_(state.wanted.point),
      fits_(state.wanted.want == Want::kResiduals || state.wanted.want == Want::kJacobian),
      epsilon_(spec.data_type == DataType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                    : std::numeric_limits<float>::epsilon()) {}

// ---- Sizes and lengths.

bool Stencil::has_given_steps() const { return spec_.difference_steps != DifferenceSteps(); }

double Stencil::SizeOf(size_t index) const {
  const double magnitude = std::abs(x_[index]);
  const Vector& scales = spec_.scales;
  if (!scales.empty()) {
    const double scale = EntryFor(scales, index);
    return std::clamp(magnitude, scale, std::max(kMostScales * scale, magnitude / kMostScales));
  }
  const double start = std::abs(state_.start[index]);
  if (!fits_ && !state_.central)
    return std::max(magnitude, kLeastShareOfStartForward * (start > 0 ? start : 1));
  const double size = std::max(magnitude, kLeastShareOfStart * start);
  return size > epsilon_ * epsilon_ ? size : 1;
}

bool Stencil::HasNoSize(size_t index) const { return x_[index] == 0 && spec_.scales.empty(); }

double Stencil::Room(size_t index, double side) const {
  if (!box_.bounded()) return kInfinity;
  return side > 0 ? box_.upper[index] - x_[index] : x_[index] - box_.lower[index];
}

double Stencil::LengthOf(const Vector& outputs) const {
  const std::vector<double>& weights = spec_.fit.weights;
  const Vector weighted = weights.empty() ? outputs : Times(outputs, Vector::Copy(weights));
  return weighted.size() == 1 ? std::abs(weighted[0]) : std::sqrt(Dot(weighted, weighted));
}

double Stencil::Noise() const {
  return std::max(state_.noise, epsilon_ * (state_.magnitude + state_.response));
}

double Stencil::Share() const {
  const double noise = std::max(Noise() / state_.response, epsilon_);
  if (!(noise < kInfinity)) return state_.central ? RoughCubeRoot(epsilon_) : std::sqrt(epsilon_);
  return std::min(state_.central ? RoughCubeRoot(noise) : std::sqrt(noise), kLongestShare);
}

double Stencil::UsualLength(size_t index) const {
  const auto& [absolute, relative] = spec_.difference_steps;
  if (!absolute.empty()) return EntryFor(absolute, index);
  return (relative.empty() ? Share() : EntryFor(relative, index)) * SizeOf(index);
}

void Stencil::SetCenter(const Vector& outputs) {
  state_.center = outputs;
  state_.magnitude = LengthOf(outputs);
}

// ---- The noise.

bool Stencil::NeedsProbes() const {
  const bool is_pinned = box_.bounded() && box_.lower == box_.upper;
  return !has_given_steps() && !is_pinned &&
         (!state_.knows_noise || (state_.noise > 0 && state_.magnitude + state_.response <
                                                          kFallBeforeProbing * state_.noise_level));
}

double Stencil::FirstProbeShare() const { return std::max(kFirstProbeShare, 100 * epsilon_); }

void Stencil::PlanProbes() { state_.probe_share = FirstProbeShare(); }

std::vector<Vector> Stencil::ProbePoints() const {
  // Residuals are many samples of the noise at each point, and a value is only one. So it takes
  // more points, once the first two have shown more than rounding.
  std::vector<Vector> points(fits_ || (state_.noise == 0 && !state_.central) ? 2
                                                                             : kProbePlaces.size());
  for (size_t k = 0; k < points.size(); ++k) {
    Vector point = Vector::Allocate(DataType::kFloat64, x_.size());
    for (size_t i = 0; i < x_.size(); ++i) {
      // The parameters move by different shares, so that their effects do not cancel.
      const double share = 0.3 + 0.7 * std::fmod(0.618034 * static_cast<double>(i + 1), 1.0);
      const double side = Room(i, 1) >= Room(i, -1) ? 1 : -1;
      const double gap =
          share * std::min(state_.probe_share * SizeOf(i), Room(i, side) / kProbePlaces.back());
      point.mutable_values<double>()[i] = x_[i] + side * kProbePlaces[k] * gap;
    }
    points[k] = box_.Clamp(point.As(spec_.data_type));
  }
  return points;
}

void Stencil::ReadProbes(std::span<const Sample> samples) {
  const double share = std::exchange(state_.probe_share, 0);
  state_.knows_noise = true;
  if (std::ranges::any_of(samples, [](const Sample& at) { return at.outputs.empty(); })) {
    state_.noise_level = state_.magnitude + state_.response;
    return;
  }
  std::vector<double> places{0};
  std::vector<Vector> changes{Vector::Filled(DataType::kFloat64, state_.center.size(), 0)};
  for (size_t k = 0; k < samples.size(); ++k) {
    places.push_back(kProbePlaces[k]);
    changes.push_back(Plus(samples[k].outputs, -1, state_.center));
  }
  const double change = LengthOf(changes.back());
  if (share == FirstProbeShare() && change > kTooLargeChange * state_.magnitude &&
      share > kMostGrowth * 100 * epsilon_) {
    state_.probe_share = share / kMostGrowth;
    return;
  }
  double noise = 0;
  const size_t width = std::min<size_t>(places.size(), 4);
  for (size_t first = 0; first + width <= places.size(); ++first) {
    noise = std::max(noise, LengthOf(Roughness(std::span(places).subspan(first, width),
                                               std::span(changes).subspan(first, width))));
  }
  // Outputs that are printed with few digits show their rounding only once most of them change.
  const std::span last = changes.back().values<double>();
  const bool are_most_still = 2 * std::ranges::count(last, 0.0) > std::ssize(last);
  if (are_most_still && noise >= kRoughShare * change &&
      kProbeGrowth * share <= kWidestProbeShare) {
    state_.probe_share = kProbeGrowth * share;
    return;
  }
  // Until there are derivatives, the response is taken to be at least the outputs' own size.
  if (state_.response == 0) {
    bool is_telling = change > kMargin * noise;
    for (size_t i = 0; i < x_.size(); ++i) is_telling = is_telling && !HasNoSize(i);
    state_.response = std::max(is_telling ? change / (share * places.back()) : 0, state_.magnitude);
  }
  state_.noise_level = state_.magnitude + state_.response;
  state_.noise = noise > kRoundingUnits * epsilon_ * (state_.noise_level + change) ? noise : 0;
  if (!fits_ && state_.noise > 0 && samples.size() < kProbePlaces.size())
    state_.probe_share = share;
}

// ---- The columns.

void Stencil::PlanColumns() {
  for (uint32_t i = 0; i < x_.size(); ++i) {
    const double own = state_.own_lengths.empty() || has_given_steps() ? 0 : state_.own_lengths[i];
    const Column column{
        .index = i,
        .length = own < 0 ? std::min(UsualLength(i), -own) : std::max(UsualLength(i), own)};
    if (!NudgesOf(column).empty()) state_.columns.push_back(column);
  }
  state_.derivatives = {};
}

std::vector<Nudge> Stencil::NudgesOf(const Column& column) const {
  const size_t i = column.index;
  // A shorter length could round to no move at all.
  const double length = std::max(column.length, 2 * epsilon_ * std::abs(x_[i]));
  const double count = state_.central ? 2 : 1;
  std::vector<double> offsets{-length, length};
  if (!state_.central || column.side != 0 || std::min(Room(i, 1), Room(i, -1)) < length) {
    const bool ahead = Room(i, 1) >= std::min(count * length, Room(i, -1));
    const double side = column.side != 0 ? static_cast<double>(column.side) : (ahead ? 1 : -1);
    const double step = side * std::min(length, Room(i, side) / count);
    offsets = state_.central ? std::vector{step, 2 * step} : std::vector{step};
  }
  std::vector<Nudge> nudges;
  for (const double offset : offsets) {
    double to = x_[i] + offset;
    if (spec_.data_type == DataType::kFloat32) to = static_cast<float>(to);
    if (box_.bounded()) to = std::clamp(to, box_.lower[i], box_.upper[i]);
    if (std::isfinite(to) && to != x_[i] && (nudges.empty() || to != nudges.back().to))
      nudges.push_back({column.index, to});
  }
  return nudges;
}

// Gives a better length for a column whose samples changed the outputs by `change`, unless this one
// will do.
std::optional<double> Stencil::CorrectedLength(const Column& column, double change) const {
  const size_t i = column.index;
  if (has_given_steps() || column.tries >= kMostTries) return std::nullopt;
  const double peak = state_.peak_magnitude;
  const double enough = std::max(kSmallChange * peak, kMargin * LeastChange());
  const double too_large = state_.noise == 0 || HasNoSize(i) ? kTooLargeChange : kTooLargeInNoise;
  if (peak > 0 && change > std::max(too_large * peak, kMargin * enough))
    return column.length * std::max(enough / change, 1 / kMostGrowth);
  // Near a minimum, a forward difference of the value is rightly next to nothing.
  if (!fits_ && !state_.central) return std::nullopt;
  const double longest =
      std::min(kLongestShare * std::max(SizeOf(i), 1.0), std::max(Room(i, 1), Room(i, -1)));
  if (change >= LeastChange() || 2 * column.length > longest) return std::nullopt;
  return std::min(LengthToClearNoise(column, change), longest);
}

double Stencil::LeastChange() const {
  const double share = Share();
  const double typical = state_.response * (fits_ ? kShareOfTypical * share : share * share);
  const double clear = fits_ && state_.central ? kClearOfNoise * kClearOfNoise : kClearOfNoise;
  return std::min(clear * Noise(), std::max(typical, kMargin * Noise()));
}

// Residuals change in proportion to the length, and a value near its minimum with its square.
double Stencil::LengthToClearNoise(const Column& column, double change) const {
  const double shortfall = kMargin * LeastChange() / change;
  return column.length * std::min(fits_ ? shortfall : std::sqrt(shortfall), kMostGrowth);
}

// With two samples, it is the slope of the parabola through them and the center.
void Stencil::WriteColumn(size_t index, std::span<const Sample> samples, Vector& matrix) const {
  const auto offset = [&](const Sample& at) {
    return at.request.nudge.value_or(Nudge()).to - x_[index];
  };
  const double a = offset(samples.front());
  const double b = offset(samples.back());
  for (size_t row = 0; row < state_.center.size(); ++row) {
    const double slope_a = (samples.front().outputs[row] - state_.center[row]) / a;
    const double slope_b = (samples.back().outputs[row] - state_.center[row]) / b;
    matrix.mutable_values<double>()[row * x_.size() + index] =
        samples.size() == 1 ? slope_a : slope_a + (slope_a - slope_b) * (a / (b - a));
  }
}

std::optional<uint32_t> Stencil::ReadColumns(std::span<const Sample> samples) {
  const auto copy_or_zeros = [](const Vector& vector, size_t size) {
    return vector.empty() ? Vector::Filled(DataType::kFloat64, size, 0) : Scaled(1, vector);
  };
  state_.peak_magnitude = std::max(state_.peak_magnitude, state_.magnitude);
  Vector matrix = copy_or_zeros(state_.derivatives, state_.center.size() * x_.size());
  Vector own_lengths = copy_or_zeros(state_.own_lengths, x_.size());
  for (const Column& column : std::exchange(state_.columns, {})) {
    const auto is_other = [&](const Sample& at) {
      return at.request.nudge.value_or(Nudge()).index != column.index;
    };
    const std::span own(samples.begin(), std::ranges::find_if(samples, is_other));
    samples = samples.subspan(own.size());
    const auto has_failed = [](const Sample& at) { return at.outputs.empty(); };
    if (const auto failed = std::ranges::find_if(own, has_failed); failed != own.end()) {
      if (column.tries > 0 && column.side == 0) continue;  // The earlier length's column stands.
      const bool was_above = failed->request.nudge.value_or(Nudge()).to > x_[column.index];
      // A central difference has tried the other side too, and need not try the same point again.
      Column other{column.index, column.length / (state_.central || column.side != 0 ? 3 : 1),
                   was_above ? -1 : 1, std::max(column.tries + 1, kMostTries)};
      if (NudgesOf(other).empty())
        other = {other.index, column.length / 3, -other.side, other.tries};
      if (other.tries >= kMostTries + kMostFailures - 1 || NudgesOf(other).empty())
        return column.index;
      state_.columns.push_back(other);
      continue;
    }
    if (own.empty()) continue;
    WriteColumn(column.index, own, matrix);
    double change = 0;
    for (const Sample& at : own) change += LengthOf(Plus(at.outputs, -1, state_.center));
    if (const std::optional<double> length = CorrectedLength(column, change)) {
      const Column again{column.index, *length, 0, column.tries + 1};
      if (!NudgesOf(again).empty()) state_.columns.push_back(again);
    }
    double& own_length = own_lengths.mutable_values<double>()[column.index];
    const double usual = UsualLength(column.index);
    if (column.side != 0) continue;
    own_length = column.length < usual && !HasNoSize(column.index) ? -column.length : 0;
    if (column.length > usual && change > 0)
      own_length = std::min(LengthToClearNoise(column, change), column.length);
  }
  state_.derivatives = matrix;
  state_.own_lengths = MaxAbs(own_lengths) > 0 ? own_lengths : Vector();
  return std::nullopt;
}

// ---- What the derivatives say about the next differences.

double Stencil::WeighGradient() {
  const Vector& gradient = state_.derivatives;
  double slope = 0;
  double change = 0;
  double move = 0;
  for (size_t i = 0; i < x_.size(); ++i) {
    const double size = SizeOf(i);
    slope = std::max(slope, std::abs(gradient[i]) * std::min(size, Room(i, -gradient[i])));
    if (state_.last_point.empty()) continue;
    change = std::max(change, std::abs(gradient[i] - state_.last_gradient[i]) * size);
    move = std::max(move, std::abs(x_[i] - state_.last_point[i]) / size);
  }
  const double share = UsualLength(0) / SizeOf(0);
  // Over a shorter move, the change in the gradient is its error.
  if (move > kMargin * share && change / move < kInfinity) state_.curvature = change / move;
  const double error = share * state_.curvature / 2 + 2 * Noise() / share;
  // Over a size that is too large, the curvature promises far more than the value ever changes.
  const double response =
      slope + std::min(state_.curvature, state_.peak_magnitude / kTooLargeChange);
  if (response > 0 && response < kInfinity) state_.response = response;
  return slope > 0 ? error / slope : kInfinity;
}

void Stencil::WeighJacobian() {
  const size_t n = x_.size();
  Vector largest = Vector::Filled(DataType::kFloat64, state_.center.size(), 0);
  for (size_t i = 0; i < n; ++i) {
    const double size = HasNoSize(i) ? 0 : SizeOf(i);
    for (size_t row = 0; row < largest.size(); ++row) {
      double& entry = largest.mutable_values<double>()[row];
      entry = std::max(entry, std::abs(state_.derivatives[row * n + i]) * size);
    }
  }
  if (const double response = LengthOf(largest); response > 0 && response < kInfinity)
    state_.response = std::max(response, state_.magnitude);
  const double share = has_given_steps() ? std::sqrt(epsilon_) : Share();
  state_.relative_error = state_.central ? share * share : share;
  // A forward difference that had to be shortened has that much more of the rounding in it.
  for (size_t i = 0; i < state_.own_lengths.size() && !state_.central; ++i) {
    if (state_.own_lengths[i] >= 0) continue;
    Vector column = Vector::Allocate(DataType::kFloat64, largest.size());
    for (size_t row = 0; row < column.size(); ++row)
      column.mutable_values<double>()[row] = state_.derivatives[row * n + i];
    const double change = -state_.own_lengths[i] * LengthOf(column);
    if (change > Noise()) state_.relative_error = std::max(state_.relative_error, Noise() / change);
  }
}

}  // namespace gradus::core
