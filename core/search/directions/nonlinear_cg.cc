// d ← −g⁺ + βd
//
// Fletcher-Reeves:  β = g⁺·g⁺ / g·g
// Polak-Ribière+:   β = max(0, g⁺·(g⁺ − g) / g·g)

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"

namespace gradus::core {
namespace {

using Beta = double (*)(const Vector& gradient, const Vector& previous);

// Fletcher-Reeves does not restart by itself after a poor step, as Polak-Ribière does, and can
// crawl for ever. Powell's test restarts it when successive gradients are far from orthogonal.
double RestartedFletcherReeves(const Vector& gradient, const Vector& previous) {
  const bool orthogonal = std::abs(Dot(gradient, previous)) < 0.2 * Dot(gradient, gradient);
  return orthogonal ? FletcherReevesBeta(gradient, previous) : 0;
}

class NonlinearCg final : public Direction {
 public:
  explicit NonlinearCg(Beta beta) : beta_(beta) {}

  // Fletcher-Reeves needs less than ½ to keep d downhill. The textbook's 0.1 costs more
  // evaluations.
  double wolfe_c2() const override { return 0.4; }

  Proposal Next(const Move& move, const Position& at, DirectionMemory& /*memory*/) const override {
    const Vector& g = at.gradient;
    Vector d = Plus(Scaled(-1, g), beta_(g, move.old_gradient), move.direction);
    // A direction that does not lead downhill is replaced by that of steepest descent.
    if (!(Dot(g, d) < 0)) d = Scaled(-1, g);
    const double slope = Dot(g, d);

    // Two guesses at the step: that the curvature is that of the last search, and that the value
    // falls as much to first order. The longer is better, since a trial past the minimum brackets
    // it, and the step interpolated from that is nearly exact, which keeps the directions
    // conjugate.
    const double old_slope = Dot(move.old_gradient, move.direction);
    const double curvature =
        (Dot(g, move.direction) - old_slope) / (move.step * Dot(move.direction, move.direction));
    const double by_curvature = curvature > 0 ? -slope / (curvature * Dot(d, d)) : 0;
    return {d, std::max(by_curvature, move.step * old_slope / slope)};
  }

 private:
  const Beta beta_;
};

MethodInfo CgMethod(std::string_view name, std::string_view summary, Beta beta) {
  return {.name = name,
          .summary = summary,
          .hyperparameters = {kMaxMove, kInitialStep},
          .capabilities = kSearchCapabilities,
          .make =
              [beta](const Spec& spec, const Box& box) {
                return MakeSearch(spec, box, std::make_unique<NonlinearCg>(beta));
              },
          .peak_vectors = [](const Spec& spec) { return SearchVectors(spec); }};
}

}  // namespace

double FletcherReevesBeta(const Vector& gradient, const Vector& previous) {
  return Dot(gradient, gradient) / Dot(previous, previous);
}

double PolakRibiereBeta(const Vector& gradient, const Vector& previous) {
  return std::max(0.0, Dot(gradient, Plus(gradient, -1, previous)) / Dot(previous, previous));
}

MethodInfo FletcherReevesMethod() {
  return CgMethod("cg_fletcher_reeves", "conjugate gradient with Powell's restarts",
                  RestartedFletcherReeves);
}

MethodInfo PolakRibiereMethod() {
  return CgMethod("cg_polak_ribiere", "conjugate gradient; line searches in little memory",
                  PolakRibiereBeta);
}

}  // namespace gradus::core
