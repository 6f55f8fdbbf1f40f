#pragma once

#include <memory>

#include "gradus/core/box.h"
#include "gradus/core/method.h"
#include "gradus/core/search/draft.h"

namespace gradus::core {

// The outcome of one line search: from `from`, by `step` along `direction`, to `to`.
struct Move {
  struct End {
    Vector point;
    Vector gradient;
    double value;
  };
  End from;
  End to;
  Vector direction;
  double step;
};

// Where to search next, and the step to try first.
struct Proposal {
  Vector direction;
  double step;
};

// The part in which line-search methods differ. What it remembers, it keeps in the state.
class Direction {
 public:
  virtual ~Direction() = default;

  // c₂ of the Wolfe conditions: how much of the slope may be left at an accepted step.
  virtual double flatness() const = 0;

  // The search to make from `move.to`. If it does not lead downhill, the driver starts afresh.
  virtual Proposal Next(const Move& move, const Box& box, Draft& draft) const = 0;

  virtual void Forget(Draft& /*draft*/) const {}
  virtual bool Fits(const State& /*state*/) const { return true; }
};

inline constexpr Hyperparameter kMaxMove{"max_move", kInfinity, {0, kInfinity, false, true}};

// The vectors that the driver has alive at once, its work in float64 included.
inline constexpr size_t kSearchVectors = 24;

// A method that runs line searches along `direction`.
std::unique_ptr<Method> MakeSearch(const Spec& spec, Box box, std::unique_ptr<Direction> direction);

}  // namespace gradus::core
