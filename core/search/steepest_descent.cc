// d = −g, searched to the minimum along it, so that each step is at right angles to the last.

#include "gradus/core/search/algebra.h"
#include "gradus/core/search/direction.h"
#include "gradus/core/search/methods.h"

namespace gradus::core {
namespace {

class SteepestDescent final : public Direction {
 public:
  // Interpolation converges fast, so this costs only an evaluation or two more than 1e-4 would.
  double flatness() const override { return 1e-9; }

  // The path zigzags between two directions, so the step before last is the better guess.
  Proposal Next(const Move& move, const Box& /*box*/, Draft& draft) const override {
    const double before_last = draft.scalar("last_step");
    draft.Set("last_step", move.step);
    return {Scaled(-1, move.to.gradient), before_last > 0 ? before_last : move.step};
  }
};

}  // namespace

MethodInfo SteepestDescentMethod() {
  return {.name = "steepest_descent",
          .summary = "exact line searches against the gradient",
          .hyperparameters = {kMaxMove},
          .takes_bounds = false,
          .make =
              [](const Spec& spec, Box box) {
                return MakeSearch(spec, std::move(box), std::make_unique<SteepestDescent>());
              },
          .peak_vectors = [](const Spec& /*spec*/) { return kSearchVectors; }};
}

}  // namespace gradus::core
