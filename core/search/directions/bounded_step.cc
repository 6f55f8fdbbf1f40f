// If d minimises the model, then its minimum with parameter j held at b is d + (b − dⱼ) c, where
// c = Heⱼ / Hⱼⱼ. With j held, H becomes H − Hⱼⱼ c cᵀ, and the same step can be taken again.

#include "gradus/core/search/directions/bounded_step.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "gradus/core/linalg/algebra.h"

namespace gradus::core {
namespace {

struct Bend {
  size_t index;
  double bound;
  double share;   // Of the way from where the path stood to where it was heading.
  Vector column;  // c.
};

std::optional<Bend> FirstBoundMet(const Vector& from, const Vector& to, const Box& room) {
  std::optional<Bend> first;
  for (size_t i = 0; i < to.size(); ++i) {
    const double bound = std::clamp(to[i], room.lower[i], room.upper[i]);
    if (bound == to[i]) continue;
    const double share = (bound - from[i]) / (to[i] - from[i]);
    if (!first || share < first->share) first = {i, bound, share};
  }
  return first;
}

}  // namespace

Vector BoundedStep(const Vector& gradient, const Box& room,
                   absl::FunctionRef<Vector(const Vector&)> times_h) {
  Vector target = times_h(Scaled(-1, gradient));
  Vector reached = Vector::Filled(DataType::kFloat64, target.size(), 0);
  std::vector<Bend> bends;
  while (bends.size() < kMostBends) {
    std::optional<Bend> bend = FirstBoundMet(reached, target, room);
    if (!bend) return target;
    const size_t j = bend->index;
    AddScaled(reached, bend->share, Plus(target, -1, reached));
    Vector unit = Vector::Filled(DataType::kFloat64, target.size(), 0);
    unit.mutable_values<double>()[j] = 1;
    Vector column = times_h(unit);
    for (const Bend& earlier : bends) AddScaled(column, -column[earlier.index], earlier.column);
    if (!(column[j] > 0)) break;  // Rounding has spoilt it.
    bend->column = Scaled(1 / column[j], column);
    AddScaled(target, bend->bound - target[j], bend->column);
    bends.push_back(*std::move(bend));
    for (const Bend& held : bends) target.mutable_values<double>()[held.index] = held.bound;
  }
  const Vector cut = room.Clamp(target);
  return Dot(gradient, cut) < 0 ? cut : reached;
}

}  // namespace gradus::core
