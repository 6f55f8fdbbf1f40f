#include "gradus/core/elementwise/rule_inputs.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include "gradus/core/elementwise/rule.h"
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

absl::StatusOr<double> GivenRate(const Spec& spec, const Evaluation& evaluation) {
  const std::vector<double>& rates = evaluation.group_learning_rates;
  if (evaluation.learning_rate && !rates.empty())
    return Error(kBadRequest, "give learning_rate or group_learning_rates, not both");
  if (!rates.empty() && rates.size() != spec.groups.size()) {
    return Error(kWrongLength, "group_learning_rates has {} values; the session has {} groups",
                 rates.size(), spec.groups.size());
  }
  for (const double rate : rates)
    GRADUS_RETURN_IF_ERROR(CheckRange("a group's learning rate", rate, kAtLeastZero));
  const double rate = rates.empty() ? evaluation.learning_rate.value_or(0) : rates[0];
  // The rate is not checked against the state's type, since a client's schedule may decay to less
  // than that can hold.
  GRADUS_RETURN_IF_ERROR(CheckRange("learning_rate", rate, kAtLeastZero));
  return rate;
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

double ScheduleFactor(const Schedule& schedule, uint64_t move) {
  const auto share = [](uint64_t part, uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (move <= schedule.warmup_steps) return share(move, schedule.warmup_steps);
  if (schedule.decay == Schedule::Decay::kNone) return 1;
  const uint64_t elapsed = move - schedule.warmup_steps - 1;

  if (schedule.decay == Schedule::Decay::kStaircase) {
    double power = 1;
    double base = schedule.factor;
    for (uint64_t stairs = elapsed / schedule.steps; stairs > 0; stairs /= 2, base *= base) {
      if (stairs % 2 == 1) power *= base;
    }
    return power;
  }
  if (elapsed == 0) return 1;
  double left = 1 - share(std::min(elapsed, schedule.steps), schedule.steps);
  if (schedule.decay == Schedule::Decay::kCosine) {
    const double sine =
        SeriesSin(left * std::numbers::pi / 2);  // (1 + cos θ) / 2 = sin²((π − θ) / 2)
    left = sine * sine;
  }
  return schedule.factor + (1 - schedule.factor) * left;
}

absl::StatusOr<double> ScheduledRate(const Spec& spec, uint64_t move,
                                     const Evaluation& evaluation) {
  if (evaluation.sets_rate()) return GivenRate(spec, evaluation);
  return spec.hyperparameters["learning_rate"] * ScheduleFactor(spec.schedule, move);
}

double AdaptedRate(const Spec& spec, const State& state, const Box& box, const Vector& gradient) {
  const auto& rule = std::get<RuleState>(state.method);
  Vector direction = rule.slots[kDirection];
  if (box.bounded()) {
    direction.Unshare();
    const Vector& x = state.request().point;
    WithType(x.type(), [&]<class T>(T) {
      const std::span<T> p = direction.mutable_values<T>();
      for (size_t i = 0; i < p.size(); ++i) {
        if (p[i] > 0 ? x[i] <= box.lower[i] : p[i] < 0 && x[i] >= box.upper[i]) p[i] = 0;
      }
    });
  }
  const Hyperparameters& settings = spec.hyperparameters;
  const double rate = rule.adapted_rate.value_or(settings["learning_rate"]) +
                      settings["hyper_learning_rate"] * Dot(gradient, direction);
  // The floor must not hide an overflow.
  return std::isfinite(rate) ? std::max(rate, settings["min_learning_rate"]) : rate;
}

}  // namespace gradus::core
