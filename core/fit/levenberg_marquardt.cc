// What a fit does when it starts, stops, or is given new settings. fit_step.h has its steps.

#include "gradus/core/fit/levenberg_marquardt.h"

#include <algorithm>

#include "gradus/core/evaluation.h"
#include "gradus/core/fit/fit_step.h"
#include "gradus/core/fit/uncertainty.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// A step takes time as the cube of the parameters, and holds up the session meanwhile.
constexpr size_t kMostParameters = 1000;

class LevenbergMarquardt final : public Method {
 public:
  LevenbergMarquardt(Spec spec, Box box) : spec_(std::move(spec)), box_(std::move(box)) {}

  State Start(Vector point) const override {
    return {.requests = {{.point = point, .want = Want::kResiduals}},
            .method = FitState{.start = point, .iterate = {point}}};
  }

  absl::StatusOr<Obstacle> Tell(const State& /*state*/, std::span<const Evaluation> answers,
                                Change& change) const override {
    return StepIn(change.state).Tell(answers.front());
  }

  Vector Solution(const State& state) const override {
    return std::get<FitState>(state.method).iterate.point;
  }

  Vector Derive(const State& state, Derived what) const override {
    if (std::get<FitState>(state.method).jacobian.empty()) return {};
    if (what == Derived::kGradient) {
      const Box unbounded;
      return FromEigen(LinearModel(spec_, unbounded, state, cache_).FreeGradient());
    }
    const Uncertainty found = UncertaintyOf(LinearModel(spec_, box_, state, cache_));
    if (what == Derived::kStandardErrors) return found.standard_errors;
    return what == Derived::kCovariance ? found.covariance : found.correlations;
  }

  // Between two Jacobians, the progress shows the gradient of an earlier point.
  StopRules RulesInForce(const State& state, StopRules rules) const override {
    const auto& fit = std::get<FitState>(state.method);
    return fit.anchor.point == fit.iterate.point ? rules : WithoutTolerances(rules);
  }

  std::string DefaultConvergence(const State& state) const override {
    return std::get<FitState>(state.method).success;
  }

  void OnStopOrReopen(const State& /*before*/, bool stalled, Change& change) const override {
    if (stalled) AskAgain(change.state);
    if (!change.state.progress.running()) StepIn(change.state).NameUndetermined();
  }

  bool OnSpecChanged(const Spec& before, State& state) const override {
    const bool is_same_problem = spec_.bounds == before.bounds && spec_.fit == before.fit &&
                                 spec_.scales == before.scales &&
                                 spec_.hyperparameters == before.hyperparameters;
    if (is_same_problem) return true;
    StepIn(state).ForgetProgress();
    if (!state.progress.running()) AskAgain(state);
    return false;
  }

  void OnObjectiveChanged(State& state) const override {
    auto& fit = std::get<FitState>(state.method);
    fit = {.start = fit.start, .iterate = {fit.iterate.point}};
    AskAgain(state);
  }

  void AskAgain(State& state) const override { StepIn(state).AskAgain(); }

  bool IsValidState(const State& state) const override {
    const auto* fit = std::get_if<FitState>(&state.method);
    if (fit == nullptr || state.requests.size() != 1) return false;
    const size_t n = state.request().point.size();
    const size_t m = fit->iterate.residuals.size();
    const auto has = [](const Vector& vector, size_t size) {
      return vector.size() == size && vector.type() == DataType::kFloat64;
    };
    const auto is_whole = [&](const FitPoint& at) {
      return has(at.point, n) && has(at.residuals, m);
    };
    const bool has_jacobian =
        m > 0 && has(fit->jacobian, m * n) && is_whole(fit->anchor) && has(fit->metric, n);
    const bool is_sound_trial =
        !fit->trial || (has_jacobian && has(fit->trial->step, n) &&
                        (fit->trial->corrections == 0 || is_whole(fit->trial->lowest)));
    return has(fit->start, n) && is_whole(fit->iterate) && CheckWeights(spec_, m).ok() &&
           (has_jacobian || (fit->jacobian.empty() && fit->metric.empty())) && is_sound_trial &&
           state.request().want == (m == 0 || fit->trial ? Want::kResiduals : Want::kJacobian);
  }

 private:
  FitStep StepIn(State& state) const { return {spec_, box_, cache_, state}; }

  const Spec spec_;
  const Box box_;
  mutable FactorisationCache cache_;
};

absl::Status Complete(Spec& spec, size_t dimension) {
  if (dimension > kMostParameters) {
    return Error(kOverLimit,
                 "levenberg_marquardt holds a dense Jacobian, and takes at most {} parameters; "
                 "there are {}. Use lbfgs on the sum of squares",
                 kMostParameters, dimension);
  }
  if (spec.data_type != DataType::kFloat64)
    return Error(kBadSetting, "levenberg_marquardt needs a float64 state");
  spec.differences = spec.differences.value_or(true);
  return CheckLoss(spec.fit.loss);
}

}  // namespace

MethodInfo LevenbergMarquardtMethod() {
  return {.name = "levenberg_marquardt",
          .summary = "least squares, from residuals; gives standard errors",
          .hyperparameters = {{"step_tolerance", 1e-7, kAtLeastZero}},
          .capabilities = {.takes_bounds = true,
                           .takes_scales = true,
                           .adapts_rate = true,
                           .needs_residuals = true},
          .make = [](const Spec& spec,
                     const Box& box) { return std::make_unique<LevenbergMarquardt>(spec, box); },
          .peak_vectors = [](const Spec& /*spec*/) { return size_t{32}; },
          .complete = Complete};
}

absl::Status CheckFitAnswer(const Spec& spec, const State& state, Want want,
                            const Evaluation& evaluation) {
  const size_t size = evaluation.gradient.size();
  const size_t n = state.request().point.size();
  const size_t m = ResidualCount(spec, state);
  if (want == Want::kJacobian) {
    if (size == m * n) return absl::OkStatus();
    return Error(kWrongLength, "the Jacobian has {} values; {} residuals and {} parameters need {}",
                 size, m, n, m * n);
  }
  if (size == 0) return Error(kWrongLength, "residuals are missing; this query wants them");
  if (m > 0 && size != m) {
    return Error(kWrongLength, "there are {} residuals, but the session has {} {}", size, m,
                 spec.fit.weights.empty()
                     ? "from its first report; if that was wrong, rewind to step 0"
                     : "weights");
  }
  if (size <= kMaxDimension / n) return absl::OkStatus();
  return Error(kOverLimit,
               "the Jacobian of {} residuals and {} parameters cannot fit in memory; the limit is "
               "{} entries",
               size, n, kMaxDimension);
}

Vector WithoutMissing(const Fit& fit, const Vector& answer) {
  if (fit.weights.empty() || answer.size() < fit.weights.size() || !answer.FirstNonFinite())
    return answer;
  Vector filled = Vector::Copy(answer.values<double>());
  const size_t last_row = fit.weights.size() - 1;
  const size_t width = answer.size() / fit.weights.size();
  for (size_t i = 0; i < filled.size(); ++i) {
    if (fit.weights[std::min(i / width, last_row)] == 0 && !std::isfinite(filled[i]))
      filled.mutable_values<double>()[i] = 0;
  }
  return filled;
}

absl::Status CheckWeights(const Spec& spec, size_t residuals) {
  const size_t weights = spec.fit.weights.size();
  if (weights == 0 || residuals == 0 || weights == residuals) return absl::OkStatus();
  return Error(kWrongLength, "there are {} weights, but {} residuals", weights, residuals);
}

double CostOf(const Spec& spec, const Vector& residuals) {
  return Cost(spec.fit)(ToEigen(residuals.As(DataType::kFloat64)));
}

// The answers of central differences are two matrices. Then come the derivatives and their copy,
// the last Jacobian, and two for the factorisation.
size_t FitBytes(size_t residuals, size_t dimension) {
  constexpr size_t kJacobians = 7;
  constexpr size_t kSquares = 8;
  constexpr size_t kVectors = 24;
  return sizeof(double) *
         ((kJacobians * dimension + kVectors) * residuals + kSquares * dimension * dimension);
}

}  // namespace gradus::core
