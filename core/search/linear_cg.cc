// Conjugate gradient on f(x) = ½xᵀAx − b·x. From g = Ax − b and d = −g, each product Ad gives
//
//   a = g·g / d·Ad ;  x ← x + ad ;  g⁺ = g + aAd ;  d ← −g⁺ + (g⁺·g⁺ / g·g) d
//
// That g drifts from the true gradient through rounding. So it never shows convergence by itself:
// when it is small, the method asks for the true one, and starts again from there if need be.

#include <cmath>
#include <limits>

#include "gradus/core/evaluation.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/methods.h"
#include "gradus/core/search/stopping.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

class LinearCg final : public Method {
 public:
  explicit LinearCg(Spec spec) : spec_(std::move(spec)) {}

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
    const auto& cg = std::get<LinearCgState>(state.method);
    return cg.gradient_is_true ? WithDefaultTolerance(rules, cg.first_norm)
                               : WithoutTolerances(rules);
  }

  // If a stalled run is reopened, it begins with a true gradient.
  void OnStopOrReopen(const State& /*before*/, bool /*stalled*/, Change& change) const override {
    if (change.state.progress.state != RunState::kStalled) return;
    AskGradient(change.state);
    std::get<LinearCgState>(change.state.method).true_norm.reset();
  }

  bool OnSpecChanged(const Spec& /*before*/, State& /*state*/) const override { return true; }

  bool IsValidState(const State& state) const override {
    const auto* cg = std::get_if<LinearCgState>(&state.method);
    const Want want = state.request().want;
    return cg != nullptr && state.requests.size() == 1 && !cg->iterate.empty() &&
           (want == Want::kGradient || (want == Want::kProduct && !cg->gradient.empty()));
  }

 private:
  Obstacle TellGradient(const Evaluation& evaluation, State& state) const {
    auto& cg = std::get<LinearCgState>(state.method);
    const double norm = MaxAbs(evaluation.gradient);
    const bool gained = norm < cg.true_norm.value_or(kInfinity);
    if (cg.first_norm == 0) cg.first_norm = norm;
    RecordAccepted(evaluation.value, norm, state);
    cg.true_norm = norm;
    cg.gradient_is_true = true;
    cg.gradient = evaluation.gradient;
    AskProduct(Scaled(-1, cg.gradient), state);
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
    const double step = Dot(g, g) / curvature;
    cg.iterate = Plus(cg.iterate, step, d).As(spec_.data_type);
    cg.gradient = Plus(g, step, product).As(spec_.data_type);
    cg.gradient_is_true = false;
    ++state.progress.iterations;
    state.progress.learning_rate = step;

    const double norm = MaxAbs(cg.gradient);
    RecordAccepted(std::nullopt, norm, state);
    const double tolerance =
        WithDefaultTolerance(spec_.stop, cg.first_norm).gradient_tolerance.value_or(0);
    const double precision = WithType(
        spec_.data_type, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
    if (norm <= std::max(tolerance, precision * cg.true_norm.value_or(0))) {
      AskGradient(state);
    } else {
      AskProduct(Plus(Scaled(-1, cg.gradient), FletcherReevesBeta(cg.gradient, g), d), state);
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
};

}  // namespace

MethodInfo LinearCgMethod() {
  return {
      .name = "cg_linear",
      .summary = "conjugate gradient for quadratics, from products A.d",
      .capabilities = {.adapts_rate = true, .needs_products = true},
      .make = [](const Spec& spec, const Box& /*box*/) { return std::make_unique<LinearCg>(spec); },
      .peak_vectors = [](const Spec& /*spec*/) { return size_t{11}; },
      .complete =
          [](Spec& spec, size_t /*dimension*/) {
            if (!spec.stop.value_tolerance) return absl::OkStatus();
            return Error(kBadSetting,
                         "cg_linear sees no values, so it cannot honour stop.value_tolerance");
          }};
}

}  // namespace gradus::core
