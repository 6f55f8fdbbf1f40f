// d = −Hg, where H is γI corrected by the recent pairs s = x⁺ − x, y = g⁺ − g (the two-loop
// recursion), and γ = s·y / y·y of the newest pair.
//
// Under bounds, the parameters that a step of −γg would carry to a bound are held: they go to that
// bound, and the recursion runs on the others alone.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"

namespace gradus::core {
namespace {

constexpr double kMostPairs = 1000;
// A pair with the held parameters left out of its products.
struct Pair {
  Vector s;
  Vector y;
  double sy;
  double yy;
  double alpha = 0;
};

// A pair whose s and y are almost at right angles could make H singular or indefinite. The test is
// on their cosine, so the objective's units do not matter.
bool IsSafe(double sy, double ss, double yy) {
  return std::isfinite(ss) && std::isfinite(yy) && yy > 0 &&
         sy > 1e-14 * std::sqrt(ss) * std::sqrt(yy);
}

Vector Without(const std::vector<size_t>& held, Vector vector) {
  for (const size_t i : held) vector.mutable_values<double>()[i] = 0;
  return vector;
}

class Lbfgs final : public Direction {
 public:
  explicit Lbfgs(double most_pairs) : most_pairs_(static_cast<ptrdiff_t>(most_pairs)) {}

  double wolfe_c2() const override { return 0.9; }

  Proposal Next(const Move& move, const Box& box, DirectionMemory& memory) const override {
    Learn(move, memory);
    const Vector& x = move.to.point;
    const Vector& g = move.to.gradient;
    double gamma = memory.gamma;
    // Until some curvature has been seen, the move is as long as the last one.
    if (gamma == 0) gamma = move.step * std::sqrt(Dot(move.direction, move.direction) / Dot(g, g));

    std::vector<size_t> held;
    for (size_t i = 0; box.bounded() && i < x.size(); ++i) {
      const double reached = x[i] - gamma * g[i];
      if (g[i] > 0 ? reached <= box.lower[i] : g[i] < 0 && reached >= box.upper[i])
        held.push_back(i);
    }
    Vector d = TwoLoops(Pairs(memory, held), held, g, gamma);
    for (const size_t i : held)
      d.mutable_values<double>()[i] = (g[i] > 0 ? box.lower[i] : box.upper[i]) - x[i];
    return {d, 1};
  }

  void OnSpecChanged(DirectionMemory& memory) const override { DropOldest(memory.pairs); }
  void Forget(DirectionMemory& memory) const override { memory = {}; }

 private:
  void Learn(const Move& move, DirectionMemory& memory) const {
    const DataType type = move.to.point.type();
    const Vector s = Plus(move.to.point, -1, move.from.point).As(type);
    const Vector y = Plus(move.to.gradient, -1, move.from.gradient).As(type);
    const double sy = Dot(s, y);
    const double yy = Dot(y, y);
    std::vector<CurvaturePair>& pairs = memory.pairs;
    if (IsSafe(sy, Dot(s, s), yy)) {
      pairs.push_back({s, y});
      memory.gamma = sy / yy;
    }
    DropOldest(pairs);
  }

  void DropOldest(std::vector<CurvaturePair>& pairs) const {
    if (std::ssize(pairs) > most_pairs_) pairs.erase(pairs.begin(), pairs.end() - most_pairs_);
  }

  // Gives the pairs that are safe on the free parameters, newest first.
  static std::vector<Pair> Pairs(const DirectionMemory& memory, const std::vector<size_t>& held) {
    std::vector<Pair> pairs;
    for (const auto& [s, y] : std::views::reverse(memory.pairs)) {
      const Vector free_y = held.empty() ? y : Without(held, Scaled(1, y));
      const double sy = Dot(s, free_y);
      const double yy = held.empty() && !pairs.empty() ? 0 : Dot(free_y, free_y);
      if (held.empty() || IsSafe(sy, Dot(s, s), yy)) pairs.push_back({s, y, sy, yy});
    }
    return pairs;
  }

  static Vector TwoLoops(std::vector<Pair> pairs, const std::vector<size_t>& held, const Vector& g,
                         double gamma) {
    Vector q = Without(held, Scaled(-1, g));
    for (Pair& pair : pairs) {
      pair.alpha = Dot(pair.s, q) / pair.sy;
      AddScaled(q, -pair.alpha, pair.y);
      q = Without(held, q);
    }
    q = Scaled(pairs.empty() ? gamma : pairs[0].sy / pairs[0].yy, q);
    for (const Pair& pair : std::views::reverse(pairs)) {
      AddScaled(q, pair.alpha - Dot(pair.y, q) / pair.sy, pair.s);
      q = Without(held, q);
    }
    return q;
  }

  const ptrdiff_t most_pairs_;
};

}  // namespace

MethodInfo LbfgsMethod() {
  return {
      .name = "lbfgs",
      .summary = "quasi-Newton; the fewest evaluations on smooth objectives",
      .hyperparameters =
          {kMaxMove, {"memory", std::nullopt, {1, kMostPairs, true, true, Range::Kind::kWhole}}},
      .capabilities = {.takes_bounds = true, .adapts_rate = true, .needs_values = true},
      .make =
          [](const Spec& spec, const Box& box) {
            return MakeSearch(spec, box, std::make_unique<Lbfgs>(spec.hyperparameters["memory"]));
          },
      .peak_vectors =
          [](const Spec& spec) {
            return kSearchVectors + 2 * static_cast<size_t>(spec.hyperparameters["memory"]);
          },
      // More pairs save evaluations, with little gain past 100. Take as many as fit in 64 MB.
      .complete =
          [](Spec& spec, size_t dimension) {
            if (spec.hyperparameters.Find("memory") == nullptr) {
              const size_t pairs = std::clamp<size_t>(4'000'000 / dimension, 10, 100);
              spec.hyperparameters.Set("memory", static_cast<double>(pairs));
            }
            return absl::OkStatus();
          }};
}

}  // namespace gradus::core
