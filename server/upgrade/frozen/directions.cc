#include "gradus/server/upgrade/frozen/directions.h"

#include <ranges>
#include <vector>

namespace gradus::upgrade::frozen {
namespace {

constexpr std::string_view kFirstPair = "first_pair";
constexpr std::string_view kNextPair = "next_pair";

std::string PairName(char letter, double number) { return fmt::format("{}{:.0f}", letter, number); }

struct Pair {
  Vector s;
  Vector y;
  double sy;
  double yy;
  double alpha = 0;
};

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
  explicit Lbfgs(double memory) : memory_(memory) {}

  double wolfe_c2() const override { return 0.9; }

  Proposal Next(const Move& move, const Box& box, NextState& next_state) const override {
    Learn(move, next_state);
    const Vector& x = move.to.point;
    const Vector& g = move.to.gradient;
    double gamma = next_state.scalar("gamma");
    if (gamma == 0) gamma = move.step * std::sqrt(Dot(move.direction, move.direction) / Dot(g, g));

    std::vector<size_t> held;
    for (size_t i = 0; box.bounded() && i < x.size(); ++i) {
      const double reached = x[i] - gamma * g[i];
      if (g[i] > 0 ? reached <= box.lower[i] : g[i] < 0 && reached >= box.upper[i])
        held.push_back(i);
    }
    Vector d = TwoLoops(Pairs(next_state, held), held, g, gamma);
    for (const size_t i : held)
      d.mutable_values<double>()[i] = (g[i] > 0 ? box.lower[i] : box.upper[i]) - x[i];
    return {d, 1};
  }

  void Forget(NextState& next_state) const override {
    KeepNewest(0, next_state);
    next_state.Set("gamma", 0);
  }

 private:
  void Learn(const Move& move, NextState& next_state) const {
    const DataType type = move.to.point.type();
    const Vector s = Plus(move.to.point, -1, move.from.point).As(type);
    const Vector y = Plus(move.to.gradient, -1, move.from.gradient).As(type);
    const double sy = Dot(s, y);
    const double yy = Dot(y, y);
    if (IsSafe(sy, Dot(s, s), yy)) {
      const double number = next_state.scalar(kNextPair);
      next_state.Set(PairName('s', number), s);
      next_state.Set(PairName('y', number), y);
      next_state.Set(kNextPair, number + 1);
      next_state.Set("gamma", sy / yy);
    }
    KeepNewest(memory_, next_state);
  }

  static void KeepNewest(double count, NextState& next_state) {
    while (next_state.scalar(kNextPair) - next_state.scalar(kFirstPair) > count) {
      const double oldest = next_state.scalar(kFirstPair);
      next_state.Set(PairName('s', oldest), Vector());
      next_state.Set(PairName('y', oldest), Vector());
      next_state.Set(kFirstPair, oldest + 1);
    }
  }

  static std::vector<Pair> Pairs(const NextState& next_state, const std::vector<size_t>& held) {
    std::vector<Pair> pairs;
    const double next = next_state.scalar(kNextPair);
    const int count = static_cast<int>(next - next_state.scalar(kFirstPair));
    for (int age = 1; age <= count; ++age) {
      const Vector s = next_state.vector(PairName('s', next - age));
      const Vector y = next_state.vector(PairName('y', next - age));
      const Vector free_y = held.empty() ? y : Without(held, Scaled(1, y));
      const double sy = Dot(s, free_y);
      const double yy = held.empty() && age > 1 ? 0 : Dot(free_y, free_y);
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

  const double memory_;
};

double PolakRibiereBeta(const Vector& gradient, const Vector& previous) {
  return std::max(0.0, Dot(gradient, Plus(gradient, -1, previous)) / Dot(previous, previous));
}

using Beta = double (*)(const Vector& gradient, const Vector& previous);

double RestartedFletcherReeves(const Vector& gradient, const Vector& previous) {
  const bool orthogonal = std::abs(Dot(gradient, previous)) < 0.2 * Dot(gradient, gradient);
  return orthogonal ? FletcherReevesBeta(gradient, previous) : 0;
}

class NonlinearCg final : public Direction {
 public:
  explicit NonlinearCg(Beta beta) : beta_(beta) {}

  double wolfe_c2() const override { return 0.4; }

  Proposal Next(const Move& move, const Box& /*box*/, NextState& /*next_state*/) const override {
    const Vector& g = move.to.gradient;
    Vector d = Plus(Scaled(-1, g), beta_(g, move.from.gradient), move.direction);
    if (!(Dot(g, d) < 0)) d = Scaled(-1, g);
    const double slope = Dot(g, d);

    const double old_slope = Dot(move.from.gradient, move.direction);
    const double curvature =
        (Dot(g, move.direction) - old_slope) / (move.step * Dot(move.direction, move.direction));
    const double by_curvature = curvature > 0 ? -slope / (curvature * Dot(d, d)) : 0;
    return {d, std::max(by_curvature, move.step * old_slope / slope)};
  }

 private:
  const Beta beta_;
};

class SteepestDescent final : public Direction {
 public:
  double wolfe_c2() const override { return 1e-9; }

  Proposal Next(const Move& move, const Box& /*box*/, NextState& next_state) const override {
    const double before_last = next_state.scalar("last_step");
    next_state.Set("last_step", move.step);
    return {Scaled(-1, move.to.gradient), before_last > 0 ? before_last : move.step};
  }
};

}  // namespace

std::unique_ptr<Direction> DirectionOf(const Spec& spec) {
  if (spec.method == "lbfgs") return std::make_unique<Lbfgs>(spec.hyperparameters["memory"]);
  if (spec.method == "steepest_descent") return std::make_unique<SteepestDescent>();
  return std::make_unique<NonlinearCg>(spec.method == "cg_fletcher_reeves" ? RestartedFletcherReeves
                                                                           : PolakRibiereBeta);
}

}  // namespace gradus::upgrade::frozen
