// Conjugate gradient on f(x) = ½xᵀAx − b·x. From g = Ax − b and d = −g, each product Ad gives
//
//   a = g·g / d·Ad ;  x ← x + ad ;  g⁺ = g + aAd ;  d ← −g⁺ + (g⁺·g⁺ / g·g) d
//
// That g drifts from the true gradient through rounding. So it never shows convergence by itself:
// when it is small, the method asks for the true one, and starts again from there if need be.

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/search/algebra.h"
#include "gradus/core/search/draft.h"
#include "gradus/core/search/methods.h"
#include "gradus/core/search/slots.h"
#include "gradus/core/search/tolerance.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

using search_slots::kGradient;
using search_slots::kIterate;

constexpr std::string_view kTrueNorm = "true_norm";   // max|g| of the latest true gradient.
constexpr std::string_view kConfirmed = "confirmed";  // That gradient was at the iterate.

class LinearCg final : public Method {
 public:
  explicit LinearCg(Spec spec) : spec_(std::move(spec)) {}

  State Start(Vector point) const override {
    return {.vectors = {{std::string(kPoint), point},
                        {std::string(kIterate), point},
                        {std::string(kGradient), point}}};
  }

  absl::StatusOr<Change> Tell(const State& state, const Evaluation& evaluation) const override {
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, state.want));
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    Draft draft(state);
    ++draft.change.progress.steps;
    const std::string stall = state.want == Want::kProduct ? TellProduct(evaluation.gradient, draft)
                                                           : TellGradient(evaluation, draft);
    const Vector gradient = draft.vector(kGradient);
    if (!std::isfinite(Dot(gradient, gradient)) || draft.vector(kIterate).FirstNonFinite() ||
        draft.vector(kPoint).FirstNonFinite()) {
      return Error(kOverflow, "the step would overflow {}; scale the problem down",
                   NameOf(spec_.data_type));
    }
    JudgeLinear(draft);
    if (!stall.empty() && draft.change.progress.state != RunState::kConverged) {
      draft.change.progress.state = RunState::kStalled;
      draft.change.progress.stop_reason = stall;
      AskGradient(draft);
      draft.change.scalars.Erase(kTrueNorm);
    }
    return std::move(draft.change);
  }

  Vector Solution(const State& state) const override { return state.vectors[kIterate]; }

  Change Adopt(const State& state, const Spec& /*before*/) const override {
    Draft draft(state);
    if (!state.progress.running()) JudgeLinear(draft);
    return std::move(draft.change);
  }

  bool Fits(const State& state) const override {
    return state.want != Want::kValueAndGradient && state.vectors.Find(kIterate) &&
           state.vectors.Find(kGradient);
  }

 private:
  // This and the next give the reason if the run cannot go on.
  static std::string TellGradient(const Evaluation& evaluation, Draft& draft) {
    const double norm = MaxAbs(evaluation.gradient);
    const double* before = draft.change.scalars.Find(kTrueNorm);
    const bool no_gain = before != nullptr && norm >= *before;
    NoteFirstNorm(draft.change, norm);
    NoteAccepted(draft.change, evaluation.value, norm);
    draft.Set(kTrueNorm, norm);
    draft.Set(kConfirmed, 1);
    draft.Set(kGradient, evaluation.gradient);
    draft.Set(kPoint, Scaled(-1, evaluation.gradient));
    draft.change.want = Want::kProduct;
    if (!no_gain && Dot(evaluation.gradient, evaluation.gradient) > 0) return "";
    return fmt::format(
        "the true gradient stays at max|g| = {:.3g}: either the products are not A times the point "
        "for the A behind the gradients, or rounding allows no better and "
        "stop.gradient_tolerance must be looser",
        norm);
  }

  std::string TellProduct(const Vector& product, Draft& draft) const {
    const Vector d = draft.vector(kPoint);
    const Vector g = draft.vector(kGradient);
    const double curvature = Dot(d, product);
    if (!(curvature > 0 && curvature < kInfinity)) {
      return fmt::format(
          "A is not positive definite, or is too large: d.Ad = {:.3g} along the direction asked "
          "about",
          curvature);
    }
    const double step = Dot(g, g) / curvature;
    draft.Set(kIterate, Plus(draft.vector(kIterate), step, d));
    draft.Set(kGradient, Plus(g, step, product));
    draft.Set(kConfirmed, 0);
    ++draft.change.progress.iterations;
    draft.change.progress.learning_rate = step;

    const Vector next_g = draft.vector(kGradient);
    const double norm = MaxAbs(next_g);
    NoteAccepted(draft.change, std::nullopt, norm);
    const double precision = WithType(
        spec_.data_type, []<class T>(T) { return double{std::numeric_limits<T>::epsilon()}; });
    if (norm <= std::max(GradientTolerance(spec_.stop, draft.change),
                         precision * draft.scalar(kTrueNorm))) {
      AskGradient(draft);
    } else {
      draft.Set(kPoint, Plus(Scaled(-1, next_g), FletcherReevesBeta(next_g, g), d));
    }
    return "";
  }

  static void AskGradient(Draft& draft) {
    draft.Set(kPoint, draft.vector(kIterate));
    draft.change.want = Want::kGradient;
  }

  void JudgeLinear(Draft& draft) const {
    Judge(draft.scalar(kConfirmed) != 0 ? WithDefaultTolerance(spec_.stop, draft.change)
                                        : StopRules{.max_steps = spec_.stop.max_steps},
          draft.change);
  }

  const Spec spec_;
};

}  // namespace

MethodInfo LinearCgMethod() {
  return {
      .name = "cg_linear",
      .summary = "conjugate gradient for quadratics, from products A.d",
      .takes_bounds = false,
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
