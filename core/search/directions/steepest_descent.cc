// d = −g, searched to the minimum along it, so that each step is at right angles to the last.

#include <utility>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"

namespace gradus::core {
namespace {

class SteepestDescent final : public Direction {
 public:
  // Interpolation converges fast, so this costs only an evaluation or two more than 1e-4 would.
  double wolfe_c2() const override { return 1e-9; }

  // The path zigzags between two directions, so the step before last is the better guess.
  Proposal Next(const Move& move, const Position& at, DirectionMemory& memory) const override {
    const double before_last = std::exchange(memory.last_step, move.step);
    return {Scaled(-1, at.gradient), before_last > 0 ? before_last : move.step};
  }
};

}  // namespace

MethodInfo SteepestDescentMethod() {
  return {.name = "steepest_descent",
          .summary = "exact line searches against the gradient",
          .hyperparameters = {kMaxMove, kInitialStep},
          .capabilities = kSearchCapabilities,
          .make =
              [](const Spec& spec, const Box& box) {
                return MakeSearch(spec, box, std::make_unique<SteepestDescent>());
              },
          .peak_vectors = [](const Spec& spec) { return SearchVectors(spec); }};
}

}  // namespace gradus::core
