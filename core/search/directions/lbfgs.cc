// d = −Hg, where H is a diagonal matrix H₀ corrected by the recent pairs s = x⁺ − x, y = g⁺ − g
// (the two-loop recursion). A new pair is improved before it joins the others, (s′, y′) being the
// pair before:
//
//   conjugacy      s ← s − (s·y′ / s′·y′) s′ ;  y ← y − (y·s′ / s′·y′) y′
//   end curvature  y ← max(0.1, 1 + t) y,  t = (3 (g + g⁺)·s − 6 (f⁺ − f)) / s·y
//
// H₀ is then fitted to the part of the pair that the older ones leave unexplained. A parameter that
// its gradient presses against a bound is held there, and the recursion runs on the others alone.
// docs/methods.md derives all of this.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/directions/bounded_step.h"
#include "gradus/core/search/directions/initial_matrix.h"
#include "gradus/core/search/methods.h"

namespace gradus::core {
namespace {

constexpr double kMostPairs = 1000;

// The cubic of a convex function has |t| ≤ 3. Where it says that the curvature has gone, the next
// step grows tenfold at most.
constexpr double kLargestBend = 3;
constexpr double kLeastEndCurvature = 0.1;

// Two pairs are made conjugate only if they agree with one symmetric matrix to a tenth, and if that
// leaves this share of s·y (after Vlček and Lukšan, 2013).
constexpr double kMostAsymmetry = 0.1;
constexpr double kLeastAfterConjugacy = 1e-4;

// If the older pairs leave less than this share of s·y unexplained, what is left is mostly error.
constexpr double kLeastResidual = 1e-3;

// A move that shows no curvature was ended by a bound or by max_move, so the next may go much
// further.
constexpr double kGrowthWithoutCurvature = 100;

// The indices of the parameters that stay out of the recursion.
using Held = std::vector<size_t>;

bool IsOnBound(const Position& at, size_t i) {
  return at.room.lower[i] == 0 || at.room.upper[i] == 0;
}

// `vector` must be float64, and not yet shared.
Vector Without(const Held& held, Vector vector) {
  for (const size_t i : held) vector.mutable_values<double>()[i] = 0;
  return vector;
}

// A pair whose s and y are almost at right angles could make H singular or indefinite. The test is
// on their cosine, so the objective's units do not matter.
bool IsSafe(const Vector& s, const Vector& y) {
  const double lengths = std::sqrt(Dot(s, s)) * std::sqrt(Dot(y, y));
  return lengths > 0 && Dot(s, y) > 1e-14 * lengths;
}

// H = Vᵀ H₀ V plus a term for each pair, where V is the product of the matrices I − y sᵀ / s·y.
class Recursion {
 public:
  // Takes the pairs that are safe on the parameters that are not held.
  Recursion(const std::vector<CurvaturePair>& pairs, Held held) : held_(std::move(held)) {
    for (const auto& [s, y, sy] : pairs) {
      // A pair from a time when the held parameters were at rest is whole without them.
      if (std::ranges::all_of(held_, [&s = s](size_t i) { return s[i] == 0; })) {
        pairs_.push_back({s, y, sy});
      } else if (const Vector free_y = Without(held_, Scaled(1, y)); IsSafe(s, free_y)) {
        pairs_.push_back({s, y, Dot(s, free_y)});
      }
    }
  }

  // Gives Vq, and notes the coefficients that the second loop needs for Hq.
  Vector FirstLoop(const Vector& start) {
    Vector q = Without(held_, Scaled(1, start));
    for (Pair& pair : std::views::reverse(pairs_)) {
      pair.alpha = Dot(pair.s, q) / pair.sy;
      AddScaled(q, -pair.alpha, pair.y);
      q = Without(held_, q);
    }
    return q;
  }

  // Before any first loop, this gives Vᵀr.
  Vector SecondLoop(const Vector& start) const {
    Vector r = Without(held_, Scaled(1, start));
    for (const Pair& pair : pairs_) {
      AddScaled(r, pair.alpha - Dot(pair.y, r) / pair.sy, pair.s);
      r = Without(held_, r);
    }
    return r;
  }

 private:
  struct Pair {
    Vector s;
    Vector y;
    double sy;
    double alpha = 0;
  };

  const Held held_;
  std::vector<Pair> pairs_;
};

// s·y is the mean curvature of the move. This gives the factor that makes it the curvature at the
// move's end, by the cubic through both values and both slopes (Biggs, 1971).
double EndCurvature(const Move& move, const Vector& gradient) {
  if (!move.change) return 1;
  const double old_slope = Dot(move.old_gradient, move.s);
  const double slope = Dot(gradient, move.s);
  const double t = (3 * (old_slope + slope) - 6 * *move.change) / (slope - old_slope);
  return std::abs(t) <= kLargestBend ? std::max(kLeastEndCurvature, 1 + t) : 1;
}

// On a quadratic this has the effect of an exact line search, and costs no evaluation.
CurvaturePair MadeConjugate(const CurvaturePair& pair, const CurvaturePair& last) {
  const double sy = Dot(pair.s, pair.y);
  const double last_sy = last.sy;
  const double p = Dot(pair.s, last.y) / last_sy;
  const double q = Dot(pair.y, last.s) / last_sy;
  const double left = sy - p * q * last_sy;  // The s·y of the corrected pair.
  if (!((p - q) * (p - q) < kMostAsymmetry * kMostAsymmetry * left / last_sy &&
        left > kLeastAfterConjugacy * sy)) {
    return pair;
  }
  const CurvaturePair corrected{Plus(pair.s, -p, last.s), Plus(pair.y, -q, last.y)};
  return IsSafe(corrected.s, corrected.y) ? corrected : pair;
}

// H₀ acts only on what the older pairs leave unexplained, which is (Vᵀs, Vy).
CurvaturePair Unexplained(const CurvaturePair& pair, const std::vector<CurvaturePair>& older,
                          const Held& held) {
  Recursion recursion(older, {});
  const Vector s = Without(held, recursion.SecondLoop(pair.s));
  const Vector y = Without(held, recursion.FirstLoop(pair.y));
  const double left = Dot(s, y);
  const double sy = Dot(pair.s, pair.y);
  return left > kLeastResidual * sy ? CurvaturePair{s, y, left} : CurvaturePair{pair.s, pair.y, sy};
}

class Lbfgs final : public Direction {
 public:
  explicit Lbfgs(const Spec& spec)
      : most_pairs_(static_cast<ptrdiff_t>(spec.hyperparameters["memory"])),
        type_(spec.data_type),
        by_size_(UsesValues(spec)) {}

  double wolfe_c2() const override { return 0.9; }
  bool tolerates_overshoot() const override { return true; }

  Proposal Next(const Move& move, const Position& at, DirectionMemory& memory) const override {
    Learn(move, at, memory);
    if (std::optional<Proposal> proposal = Resume(at, memory)) return *std::move(proposal);
    const Vector g = FreeGradient(at);
    return {Scaled(-1, g), kGrowthWithoutCurvature * std::sqrt(Dot(move.s, move.s) / Dot(g, g))};
  }

  std::optional<Proposal> Resume(const Position& at, const DirectionMemory& memory) const override {
    if (memory.shapes.empty()) return std::nullopt;
    const Vector h0 = InitialMatrix(at.point, memory);
    const Vector g = FreeGradient(at);
    Held held;
    for (size_t i = 0; at.room.bounded() && i < g.size(); ++i) {
      if (g[i] == 0 && IsOnBound(at, i)) held.push_back(i);
    }
    Recursion recursion(memory.pairs, held);
    const auto times_h = [&](const Vector& v) {
      return recursion.SecondLoop(Times(h0, recursion.FirstLoop(v)));
    };
    return Proposal{at.room.bounded() ? BoundedStep(g, at.room, times_h) : times_h(Scaled(-1, g)),
                    1};
  }

  void OnSpecChanged(DirectionMemory& memory) const override { DropOldest(memory.pairs); }

 private:
  void Learn(const Move& move, const Position& at, DirectionMemory& memory) const {
    // The gradient of a parameter that stayed on its bound says nothing of the free ones.
    Held held;
    for (size_t i = 0; at.room.bounded() && i < move.s.size(); ++i) {
      if (move.s[i] == 0 && IsOnBound(at, i)) held.push_back(i);
    }
    CurvaturePair pair{move.s, Without(held, Plus(at.gradient, -1, move.old_gradient))};
    if (!IsSafe(pair.s, pair.y)) {
      for (ShapeFit& shape : memory.shapes) shape.weight *= kGrowthWithoutCurvature;
      return;
    }
    if (!memory.pairs.empty()) pair = MadeConjugate(pair, memory.pairs.back());
    const CurvaturePair unexplained = Unexplained(pair, memory.pairs, held);
    pair = {pair.s.As(type_), Scaled(EndCurvature(move, at.gradient), pair.y).As(type_)};
    if (!IsSafe(pair.s, pair.y)) return;  // It does not survive rounding to the state's type.
    pair.sy = Dot(pair.s, pair.y);
    FitInitialMatrix(pair, unexplained, at.point, by_size_, memory);
    memory.pairs.push_back(std::move(pair));
    DropOldest(memory.pairs);
  }

  void DropOldest(std::vector<CurvaturePair>& pairs) const {
    if (std::ssize(pairs) > most_pairs_) pairs.erase(pairs.begin(), pairs.end() - most_pairs_);
  }

  const ptrdiff_t most_pairs_;
  const DataType type_;
  // Forces act on positions, whose distance from the origin means nothing.
  const bool by_size_;
};

}  // namespace

MethodInfo LbfgsMethod() {
  return {
      .name = "lbfgs",
      .summary = "quasi-Newton; the fewest evaluations on smooth objectives",
      .hyperparameters = {kMaxMove,
                          {"memory",
                           std::nullopt,
                           {1, kMostPairs, true, true, Range::Kind::kWhole}},
                          kInitialStep,
                          {"gradients_only", 0, kFlag}},
      .capabilities = {.takes_bounds = true,
                       .takes_scales = true,
                       .adapts_rate = true,
                       .needs_values = true},
      .make = [](const Spec& spec,
                 const Box& box) { return MakeSearch(spec, box, std::make_unique<Lbfgs>(spec)); },
      .peak_vectors =
          [](const Spec& spec) {
            const auto pairs = static_cast<size_t>(spec.hyperparameters["memory"]) + 1;
            return SearchVectors(spec, 2 * pairs + kDiagonalVectors,
                                 kShapeVectors + (spec.bounds.any() ? kMostBends : 0));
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
