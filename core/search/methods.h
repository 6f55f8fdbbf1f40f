// The methods that choose their own step length, and the part in which those with a line search
// differ.

#pragma once

#include <memory>
#include "gradus/core/method.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {

// The outcome of one line search, which went from `from` to `to` by `step` along `direction`.
struct Move {
  EvaluatedPoint from;
  EvaluatedPoint to;
  Vector direction;
  double step;
};

// Where to search next, and the step to try first.
struct Proposal {
  Vector direction;
  double step;
};

// A direction holds only settings. What it remembers is in the state's DirectionMemory.
class Direction {
 public:
  virtual ~Direction() = default;

  // c₂ of the Wolfe conditions: how much of the slope may be left at an accepted step.
  virtual double wolfe_c2() const = 0;

  // Proposes the search to make from `move.to`. If it does not lead downhill, the driver restarts.
  virtual Proposal Next(const Move& move, const Box& box, DirectionMemory& memory) const = 0;

  // Drops what these settings have no room for.
  virtual void OnSpecChanged(DirectionMemory& /*memory*/) const {}

  // Called when the driver restarts against the gradient.
  virtual void Forget(DirectionMemory& /*memory*/) const {}
};

inline constexpr Hyperparameter kMaxMove{"max_move", kInfinity, {0, kInfinity, false, true}};

inline constexpr Capabilities kSearchCapabilities{.adapts_rate = true, .needs_values = true};

// The driver has this many vectors alive at once, counting its work in float64.
inline constexpr size_t kSearchVectors = 24;

// Makes a method that runs line searches along `direction`.
std::unique_ptr<Method> MakeSearch(const Spec& spec, const Box& box,
                                   std::unique_ptr<Direction> direction);

MethodInfo SteepestDescentMethod();
MethodInfo FletcherReevesMethod();
MethodInfo PolakRibiereMethod();
MethodInfo LinearCgMethod();
MethodInfo LbfgsMethod();

// The β of d ← −g + βd, from this gradient and the one before.
double FletcherReevesBeta(const Vector& gradient, const Vector& previous);
double PolakRibiereBeta(const Vector& gradient, const Vector& previous);

}  // namespace gradus::core
