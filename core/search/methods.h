// The methods that choose their own step length, and the part in which those with a line search
// differ.

#pragma once

#include <memory>
#include <optional>

#include "gradus/core/method.h"
#include "gradus/core/search/units.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {

// The outcome of one line search, in the search's units.
struct Move {
  Vector s;  // It is step·direction, as far as rounding and the limits allow.
  Vector old_gradient;
  Vector direction;
  double step;
  std::optional<double> change;  // Of the value. It is unset where noise could account for it.
};

// Where to search next, and the step to try first.
struct Proposal {
  Vector direction;
  double step;
};

// A direction holds only settings. What it remembers is in the state's DirectionMemory, which the
// driver clears when it restarts against the gradient.
class Direction {
 public:
  virtual ~Direction() = default;

  // c₂ of the Wolfe conditions: how much of the slope may be left at an accepted step.
  virtual double wolfe_c2() const = 0;
  // Whether their weak form is enough, which accepts any step past the minimum that is low enough.
  virtual bool tolerates_overshoot() const { return false; }

  // Proposes the search to make from `at`, where `move` has ended. If it does not lead downhill,
  // the driver restarts.
  virtual Proposal Next(const Move& move, const Position& at, DirectionMemory& memory) const = 0;

  // Proposes a search from a point that no move has led to, if the memory is of use there.
  virtual std::optional<Proposal> Resume(const Position& /*at*/,
                                         const DirectionMemory& /*memory*/) const {
    return std::nullopt;
  }

  // Drops what these settings have no room for.
  virtual void OnSpecChanged(DirectionMemory& /*memory*/) const {}
};

inline constexpr Hyperparameter kMaxMove{"max_move", kInfinity, {0, kInfinity, false, true}};
inline constexpr Hyperparameter kInitialStep{"initial_step", std::nullopt, kAboveZero};

inline constexpr Capabilities kSearchCapabilities{
    .takes_scales = true, .adapts_rate = true, .needs_values = true};

// The most vectors of the state's type that a step has alive at once. The arguments are what the
// direction adds: those that it keeps, and those that it works with, which are float64.
inline size_t SearchVectors(const Spec& spec, size_t kept = 0, size_t working = 0) {
  constexpr size_t kKept = 12;
  constexpr size_t kWorking = 12;
  return kKept + kept + (kWorking + working) * sizeof(double) / SizeOf(spec.data_type);
}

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
