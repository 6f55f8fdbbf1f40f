// Conjugate gradient on f(x) = ½xᵀAx − b·x. From g = Ax − b and d = −Mg, each product Ad gives
//
//   a = g·Mg / d·Ad ;  x ← x + ad ;  g⁺ = g + aAd ;  d ← −Mg⁺ + (g⁺·Mg⁺ / g·Mg) d
//
// M is diagonal, with the squares of the scales.
//
// That g drifts from the true gradient through rounding. So it never shows convergence by itself:
// when it is small, the method asks for the true one, and starts again from there if need be.

#include <cmath>
#include <limits>

#include "gradus/core/evaluation.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// By default the true gradient must be within this share of |A|·|x|, which makes x the exact answer
// to a problem that differs from the user's by that share. Both are some hundred times the
// rounding.
double BackwardError(DataType type) { return type == DataType::kFloat64 ? 1e-13 : 2e-6; }

// A gradient that has fallen to this share of the first shows that the products are right, so if it
// falls no more, their own precision is the cause.
constexpr double kFallOfRightProducts = 1e-5;

class LinearCg final : public Method {
 public:
  explicit LinearCg(Spec spec) : spec_(std::move(spec)), units_(spec_.scales, {}) {}

  State Start(Vector point) const override {
    return {.requests = {{.point = point}}, .method = LinearCgState{.iterate = point}};
  }

  absl::StatusOr<Obstacle> Tell(const State& state, std::span<const Evaluation> answers,
                                Change& change) const override {
    const Evaluation& evaluation = answers.front();
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, state.request().want));
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    State& next = change.state;
    Obstacle obstacle = state.request().want == Want::kProduct
                            ? TellProduct(evaluation.gradient, next)
                            : TellGradient(evaluation, next);
    const auto& cg = std::get<LinearCgState>(next.method);
    if (!std::isfinite(Dot(cg.gradient, cg.gradient)) || cg.iterate.FirstNonFinite() ||
        next.request().point.FirstNonFinite()) {
      return Error(kOverflow, "the step would overflow {}; scale the problem down",
                   NameOf(spec_.data_type));
    }
    return obstacle;
  }

  Vector Solution(const State& state) const override {
    return std::get<LinearCgState>(state.method).iterate;
  }

  StopRules RulesInForce(const State& state, StopRules rules) const override {
    return std::get<LinearCgState>(state.method).gradient_is_true ? rules
                                                                  : WithoutTolerances(rules);
  }

  std::string DefaultConvergence(const State& state) const override {
    const auto& cg = std::get<LinearCgState>(state.method);
    if (!cg.gradient_is_true || !(cg.at_floor || IsNegligible(cg))) return "";
    return "the gradient is within the default tolerance, which is near the error of its "
           "computation";
  }

  // If a stalled run is reopened, it begins with a true gradient.
  void OnStopOrReopen(const State& /*before*/, bool /*stalled*/, Change& change) const override {
    if (change.state.progress.state != RunState::kStalled) return;
    AskGradient(change.state);
    std::get<LinearCgState>(change.state.method).true_norm.reset();
  }

  bool OnSpecChanged(const Spec& /*before*/, State& /*state*/) const override { return true; }

  void OnObjectiveChanged(State& state) const override {
    auto& cg = std::get<LinearCgState>(state.method);
    cg = {.iterate = cg.iterate};
    AskGradient(state);
  }

  bool IsValidState(const State& state) const override {
    const auto* cg = std::get_if<LinearCgState>(&state.method);
    const Want want = state.request().want;
    return cg != nullptr && state.requests.size() == 1 && !cg->iterate.empty() &&
           (want == Want::kGradient || want == Want::kProduct) &&
           !(cg->gradient.empty() && (want == Want::kProduct || cg->gradient_is_true));
  }

 private:
  Vector Downhill(const Vector& gradient) const {
    return Scaled(-1, units_.Multiplied(units_.Multiplied(gradient)));
  }

  // The first gradient stands in for |A|·|x| where the answer is zero.
  bool IsNegligible(const LinearCgState& cg) const {
    const double share = BackwardError(spec_.data_type);
    return MaxAbs(units_.Multiplied(cg.gradient)) <=
           share * std::max(cg.gain * MaxAbs(units_.Divided(cg.iterate)), share * cg.first_norm);
  }

  Obstacle TellGradient(const Evaluation& evaluation, State& state) const {
    auto& cg = std::get<LinearCgState>(state.method);
    const double norm = MaxAbs(evaluation.gradient);
    const bool gained = norm < cg.true_norm.value_or(kInfinity);
    const double scaled_norm = MaxAbs(units_.Multiplied(evaluation.gradient));
    if (cg.first_norm == 0) cg.first_norm = scaled_norm;
    cg.at_floor = !gained && scaled_norm <= kFallOfRightProducts * cg.first_norm;
    RecordAccepted(evaluation.value, norm, state);
    cg.true_norm = norm;
    cg.gradient_is_true = true;
    cg.gradient = evaluation.gradient;
    AskProduct(Downhill(cg.gradient), state);
    if (gained && Dot(cg.gradient, cg.gradient) > 0) return {};
    return {fmt::format(
        "the true gradient stays at max|g| = {:.3g}: either the products are not A times the point "
        "for the A behind the gradients, or rounding allows no better and "
        "stop.gradient_tolerance must be looser",
        norm)};
  }

  Obstacle TellProduct(const Vector& product, State& state) const {
    auto& cg = std::get<LinearCgState>(state.method);
    const Vector d = state.request().point;
    const Vector g = cg.gradient;
    const double curvature = Dot(d, product);
    if (!(curvature > 0 && curvature < kInfinity)) {
      return {fmt::format(
          "A is not positive definite, or is too large: d.Ad = {:.3g} along the direction asked "
          "about",
          curvature)};
    }
    cg.gain = std::max(cg.gain, MaxAbs(units_.Multiplied(product)) / MaxAbs(units_.Divided(d)));
    const double step = -Dot(g, Downhill(g)) / curvature;
    cg.iterate = Plus(cg.iterate, step, d).As(spec_.data_type);
    cg.gradient = Plus(g, step, product).As(spec_.data_type);
    cg.gradient_is_true = false;
    ++state.progress.iterations;
    state.progress.learning_rate = step;

    const double norm = MaxAbs(cg.gradient);
    RecordAccepted(std::nullopt, norm, state);
    const std::optional<double>& tolerance = spec_.stop.gradient_tolerance;
    const double precision = WithType(
        spec_.data_type, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
    if ((tolerance ? norm <= *tolerance : IsNegligible(cg)) ||
        norm <= precision * cg.true_norm.value_or(0)) {
      AskGradient(state);
    } else {
      const double beta = FletcherReevesBeta(units_.Multiplied(cg.gradient), units_.Multiplied(g));
      AskProduct(Plus(Downhill(cg.gradient), beta, d), state);
    }
    return {};
  }

  void AskGradient(State& state) const {
    state.request() = {.point = Solution(state), .want = Want::kGradient};
  }

  void AskProduct(const Vector& direction, State& state) const {
    state.request() = {.point = direction.As(spec_.data_type), .want = Want::kProduct};
  }

  const Spec spec_;
  const Units units_;
};

}  // namespace

MethodInfo LinearCgMethod() {
  return {
      .name = "cg_linear",
      .summary = "conjugate gradient for quadratics, from products A.d",
      .capabilities = {.takes_scales = true, .adapts_rate = true, .needs_products = true},
      .make = [](const Spec& spec, const Box& /*box*/) { return std::make_unique<LinearCg>(spec); },
      .peak_vectors = [](const Spec& /*spec*/) { return size_t{16}; },
      .complete =
          [](Spec& spec, size_t /*dimension*/) {
            if (!spec.stop.value_tolerance) return absl::OkStatus();
            return Error(kBadSetting,
                         "cg_linear sees no values, so it cannot honour stop.value_tolerance");
          }};
}

}  // namespace gradus::core
