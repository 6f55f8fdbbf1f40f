#include "gradus/core/fit/fit_step.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gradus/core/evaluation.h"
#include "gradus/core/fit/uncertainty.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

using Eigen::VectorXd;

// The gain of a trial is the fall in cost over what was promised. These three and the factors for
// the radius are MINPACK's.
constexpr double kLeastGain = 1e-4;
constexpr double kPoorGain = 0.25;
constexpr double kGoodGain = 0.75;
constexpr double kRadiusFactor = 2;
// After this many rejections in a row, the radius shrinks by the second factor.
constexpr uint32_t kPatientRejections = 3;
constexpr double kImpatientFactor = 10;

// A correction is tried if it is at most this share of the step, and should bring the gain up to
// the second number and by the third. On NIST's fits, corrections save a fifth of the runs.
constexpr double kLongestCorrection = 0.5;
constexpr double kCorrectedGain = 0.5;
constexpr double kGainOfCorrection = 0.1;
constexpr uint32_t kMostCorrections = 3;

// A Jacobian is used again after a Gauss-Newton step with this gain, if it promises this share of
// the cost. Secant updates, which would let it serve for longer, lose fits from far starts.
constexpr double kGainToReuse = 0.9;
constexpr double kPromiseToReuse = 0.5;

// The last step is at most this share of each parameter, whatever the tolerance and the rate say.
constexpr double kLongestLastStep = 1e-4;
constexpr double kLongestBlurredStep = 1e-5;
constexpr double kSlowestRate = 0.9;
// A parameter near zero is measured against this share of what the others contribute, or against
// the second share of its start.
constexpr double kLeastContribution = 1e-3;
constexpr double kLeastShareOfStart = 1e-6;

// These are shares of the cost that may still be promised at a minimum: once the step is within the
// tolerance; if the step then fails; and whatever its size.
constexpr double kPromiseWhenNear = 1e-6;
constexpr double kPromiseWhenFailing = 1e-10;
constexpr double kPromiseOfNothing = 1e-14;
// At most this share is put down to errors in the Jacobian.
constexpr double kMostFalsePromise = 1e-3;

// A step is taken back if it has moved a parameter by the first multiple of itself, and left the
// second share of its column.
constexpr double kLeap = 3;
constexpr double kCollapse = 1e-3;
// A parameter has run away if it has grown to this many times its start, or 1.
constexpr double kRunaway = 1e4;

constexpr double kShortestStep = 1e-13;
// A mismatch is noise if it has kept the first share of itself while a step shrank that was already
// under the second share of the parameters.
constexpr double kSteadyMismatch = 0.5;
constexpr double kStepWithNoCurvature = 1e-3;
constexpr double kCoarseNoise = 1e-6;  // It is a share of the residuals' length.
constexpr double kWithinNoise = 3;
constexpr uint32_t kMostQuietSteps = 2;

constexpr const char* kWithinTolerance = "the Gauss-Newton step is within the tolerance";
constexpr const char* kLostInNoise =
    "this is a minimum as nearly as rounding or noise in the residuals allows";

}  // namespace

absl::StatusOr<Obstacle> FitStep::Tell(const Evaluation& evaluation) {
  const Vector& answer = evaluation.gradient;
  const FitPoint found{state_.request().point, answer};
  const bool is_jacobian = state_.request().want == Want::kJacobian;
  const bool is_defined = !evaluation.failed && !answer.FirstNonFinite() &&
                          (is_jacobian || std::isfinite(CostOf(found)));
  if (fit_.trial)
    return Obstacle{TellTrial(is_defined ? std::optional(found) : std::nullopt, *fit_.trial)};
  if (!is_defined) {
    if (!fit_.jacobian.empty() && !is_fresh()) {
      const VectorXd step = ToEigen(fit_.iterate.point) - ToEigen(fit_.anchor.point);
      return Obstacle{StepBack(Model().LengthOf(step) / (kRadiusFactor * kRadiusFactor))};
    }
    return Error(kNotFinite, "the {} not finite, and there is nowhere to step back to",
                 is_jacobian ? "Jacobian is" : "sum of squared residuals is");
  }
  if (is_jacobian) return Obstacle{TellJacobian(answer)};
  fit_.iterate = found;
  state_.progress.value = CostOf(found);
  AskAtIterate();
  return Obstacle();
}

// ---- Measures.

double FitStep::RelativeSize(const LinearModel& model, const VectorXd& step) const {
  const VectorXd& lengths = model.ColumnLengths();
  const VectorXd x = ToEigen(fit_.iterate.point);
  const double contributions = lengths.cwiseProduct(x).stableNorm();
  double largest = 0;
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if (step[i] == 0) continue;
    const double size = std::max({std::abs(x[i]), kLeastShareOfStart * std::abs(fit_.start[i]),
                                  std::min(kLeastContribution * contributions / lengths[i],
                                           std::max(std::abs(fit_.start[i]), 1.0))});
    largest = std::max(largest, std::abs(step[i]) / size);
  }
  return std::min(largest, 1e100);
}

// How far the residuals at a trial are from those of the linear model.
double FitStep::Mismatch(const LinearModel& model, const FitPoint& found) const {
  const VectorXd step = ToEigen(found.point) - ToEigen(fit_.iterate.point);
  return model.cost()
      .Weighted(ToEigen(found.residuals) - ToEigen(fit_.iterate.residuals) -
                model.jacobian() * step)
      .stableNorm();
}

// The length of the residuals' error. Rounding is in proportion to the model's terms, which may be
// far larger than the residuals.
double FitStep::Noise(const LinearModel& model) const {
  const double terms = model.ColumnLengths().cwiseProduct(ToEigen(fit_.iterate.point)).stableNorm();
  return std::max({fit_.noise, state_.differences ? state_.differences->noise : 0,
                   std::numeric_limits<double>::epsilon() * terms});
}

// An error δ changes the cost by r·δ + ½δ·δ.
double FitStep::CostNoise(const LinearModel& model) const {
  const double noise = Noise(model);
  const auto m = static_cast<double>(fit_.iterate.residuals.size());
  return kWithinNoise * noise * (std::sqrt(2 * CostOf(fit_.iterate) / m) + noise);
}

// What the error of central differences may promise at a minimum. It is large only where the step
// is a small difference of large terms, as in a line through timestamps.
double FitStep::FalsePromise(const LinearModel& model) const {
  if (!state_.differences || is_rough()) return 0;
  const double terms =
      model.ColumnLengths().cwiseProduct(model.StepWithin(kInfinity).step).stableNorm();
  const double cost = CostOf(fit_.iterate);
  return std::min(kWithinNoise * model.rank_tolerance() * terms * std::sqrt(2 * cost),
                  kMostFalsePromise * cost);
}

// Whether forward differences may be all that keeps the step from shrinking to a few more digits.
bool FitStep::is_blurred() const { return is_rough() && fit_.last_size > kLongestBlurredStep; }

// ---- Jacobians.

// A parameter that matters little is free to go far, and may go where it no longer matters at all,
// as a rate does whose amplitude is still small. This gives such ones a larger metric, if there are
// any.
bool FitStep::RestrainCollapsed(const Vector& jacobian) {
  if (fit_.jacobian.empty() || is_fresh()) return false;
  const LinearModel model = Model();
  const Eigen::Map<const RowMajorMatrix> next(jacobian.values<double>().data(),
                                              model.jacobian().rows(), model.jacobian().cols());
  VectorXd metric = ToEigen(fit_.metric);
  for (Eigen::Index i = 0; i < metric.size(); ++i) {
    const double from = fit_.anchor.point[i];
    const double move = std::abs(fit_.iterate.point[i] - from);
    if (move > kLeap * std::abs(from) && move * metric[i] > 0 &&
        std::abs(fit_.iterate.point[i]) > std::abs(from) &&
        next.col(i).stableNorm() < kCollapse * model.jacobian().col(i).stableNorm())
      metric[i] = std::min(kImpatientFactor * std::max(metric[i], fit_.radius / move), 1e300);
  }
  return std::exchange(fit_.metric, FromEigen(metric)) != FromEigen(metric);
}

FitStep::Stall FitStep::TellJacobian(const Vector& jacobian) {
  if (RestrainCollapsed(jacobian)) return StepBack(fit_.radius / kRadiusFactor);
  fit_.jacobian = jacobian;
  fit_.anchor = fit_.iterate;
  const VectorXd x = ToEigen(fit_.iterate.point);
  const VectorXd lengths = Model().ColumnLengths();
  VectorXd metric = fit_.metric.empty() ? lengths : lengths.cwiseMax(ToEigen(fit_.metric));
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if (!spec_.scales.empty()) metric[i] = 1 / EntryFor(spec_.scales, i);
    if (!(metric[i] > 0)) metric[i] = 1;
  }
  fit_.metric = FromEigen(metric.cwiseMin(std::numeric_limits<double>::max()));

  const LinearModel model = Model();
  if (fit_.radius == 0) {
    // The first step may be as long as the parameters are. At zero, it may be a whole scale, or
    // long enough to remove the residuals.
    fit_.radius = model.LengthOf(x);
    const double at_zero = spec_.scales.empty() ? std::sqrt(2 * CostOf(fit_.iterate)) : 1;
    if (!(fit_.radius > kLeastContribution * at_zero)) fit_.radius = at_zero;
  }
  RecordAccepted(CostOf(fit_.iterate), model.FreeGradient().lpNorm<Eigen::Infinity>(), state_);
  return Plan();
}

// The iterate has no Jacobian, or none that is of use, so the fit returns to where it had one.
FitStep::Stall FitStep::StepBack(double radius) {
  MoveTo(fit_.anchor);
  fit_.radius = radius;
  fit_.last_size = 0;
  ForgetValueTrend(state_);
  return Plan();
}

// ---- Trials.

FitStep::Stall FitStep::TellTrial(const std::optional<FitPoint>& answer, FitTrial trial) {
  const LinearModel model = Model();
  const bool has_improved =
      answer && (trial.corrections == 0 || CostOf(*answer) < CostOf(trial.lowest));
  const std::optional<FitPoint> found =
      has_improved || trial.corrections == 0 ? answer : trial.lowest;
  if (!found) return Reject(found, trial);

  const double cost = CostOf(fit_.iterate);
  const double promise = model.Promise(ToEigen(trial.step));
  double gain = promise > 0 ? (cost - CostOf(*found)) / promise : -1;
  if (is_fresh() && may_succeed()) {
    const bool is_last =
        (fit_.is_near && trial.fall_left < kPromiseWhenNear * cost) ||
        (trial.fall_left < kPromiseWhenFailing * cost && gain < kPoorGain && !is_blurred());
    if (is_last) {
      if (gain > 0) MoveTo(*found);
      return Succeed(kWithinTolerance);
    }
  }
  // Where costs cannot be told apart, the residuals still show whether the model holds.
  const bool is_quiet = is_fresh() && trial.fall_left <= CostNoise(model);
  // A quiet step may go up, so a fall that only makes up for one does not end the count.
  if (cost - CostOf(*found) > kWithinNoise * CostNoise(model)) fit_.quiet_steps = 0;
  if (is_quiet) {
    if (Mismatch(model, *found) <= kWithinNoise * Noise(model)) gain = std::max(gain, kPoorGain);
    if (++fit_.quiet_steps >= kMostQuietSteps) {
      if (gain > 0) MoveTo(*found);
      return EndStuck(0);
    }
  }
  if (has_improved && is_fresh() && AskCorrection(model, *found, gain, trial)) return {};
  return gain > kLeastGain ? Accept(*found, trial, gain) : Reject(found, trial);
}

// The trial has shown e = r(x + s) − r − Js, which is the curvature along s. The step for r + e
// lands where the first should have, to second order.
bool FitStep::AskCorrection(const LinearModel& model, const FitPoint& found, double gain,
                            FitTrial trial) {
  if (gain >= kGoodGain || trial.corrections >= kMostCorrections) return false;
  const VectorXd first = ToEigen(trial.step);
  const VectorXd taken = ToEigen(found.point) - ToEigen(fit_.iterate.point);
  const VectorXd shifted = ToEigen(found.residuals) - model.jacobian() * taken;
  const VectorXd step = model.StepFor(shifted, trial.damping).step;
  const double expected = (CostOf(fit_.iterate) - model.cost()(shifted + model.jacobian() * step)) /
                          model.Promise(first);
  if (!(model.LengthOf(step - first) < kLongestCorrection * model.LengthOf(first) &&
        expected > std::max(gain + kGainOfCorrection, kCorrectedGain)) ||
      model.Promise(first) <= CostNoise(model))
    return false;
  const Vector end = model.EndOf(step);
  if (end == found.point || end.FirstNonFinite()) return false;
  trial.lowest = found;
  ++trial.corrections;
  fit_.trial = std::move(trial);
  state_.request().point = end;
  return true;
}

FitStep::Stall FitStep::Accept(const FitPoint& found, const FitTrial& trial, double gain) {
  const double length = Model().LengthOf(ToEigen(trial.step));
  if (is_fresh() && gain < kPoorGain) fit_.radius = std::min(fit_.radius, length) / kRadiusFactor;
  if (is_fresh() && gain > kGoodGain) fit_.radius = std::max(fit_.radius, kRadiusFactor * length);
  fit_.rejections = 0;
  MoveTo(found);
  if (gain > kGainToReuse && trial.damping == 0) return Plan();
  AskAtIterate();
  return {};
}

FitStep::Stall FitStep::Reject(const std::optional<FitPoint>& found, const FitTrial& trial) {
  if (!is_fresh()) {
    AskAtIterate();
    return {};
  }
  const LinearModel model = Model();
  const VectorXd step = ToEigen(trial.step);
  const double mismatch = found ? Mismatch(model, *found) : kInfinity;
  if (found && fit_.rejections > kPatientRejections &&
      RelativeSize(model, step) < kStepWithNoCurvature) {
    // Residuals that are printed with few digits do not change at all over a short step.
    const bool is_steady = mismatch > kSteadyMismatch * fit_.mismatch;
    if (is_steady || found->residuals == fit_.iterate.residuals) {
      fit_.noise = std::max(
          fit_.noise, is_steady ? mismatch : std::min(fit_.mismatch, kImpatientFactor * mismatch));
      return EndStuck(trial.fall_left);
    }
  }
  // Noise may have grown since it was measured, and then spoils forward differences.
  if (found && is_rough() && Noise(model) > kCoarseNoise * std::sqrt(CostOf(fit_.iterate)) &&
      fit_.rejections >= kPatientRejections - 1)
    return EndStuck(trial.fall_left);
  fit_.mismatch = mismatch;
  ++fit_.rejections;
  fit_.radius = std::min(fit_.radius, model.LengthOf(step)) /
                (fit_.rejections > kPatientRejections ? kImpatientFactor : kRadiusFactor);
  return AskTrial(model, model.StepWithin(kInfinity));
}

// ---- What to ask next.

FitStep::Stall FitStep::Plan() {
  const LinearModel model = Model();
  const DampedStep newton = model.StepWithin(kInfinity);
  const double cost = CostOf(fit_.iterate);
  const double fall_left = model.Promise(newton.step);
  const double size = RelativeSize(model, newton.step);
  const double tolerance = spec_.hyperparameters["step_tolerance"];
  if (is_fresh()) {
    // With steps that shrink at this rate, what is left after this one is size · rate / (1 − rate).
    const double last_size = std::exchange(fit_.last_size, size);
    const double rate = last_size > 0 ? std::min(size / last_size, kSlowestRate) : kSlowestRate;
    fit_.is_near =
        (size < std::max(kLongestLastStep, tolerance) && size * rate / (1 - rate) < tolerance) ||
        fall_left < kPromiseOfNothing * cost;
    fit_.is_deficient = newton.is_deficient;
    fit_.had_full_rank = fit_.had_full_rank || !newton.is_deficient;
  }
  const double noise = Noise(model);
  const bool is_all_noise = cost <= kWithinNoise * noise * noise;
  if (may_succeed() && (is_fresh() || fit_.is_near || is_all_noise)) {
    if (is_all_noise && size < kLongestLastStep) return Succeed(kLostInNoise);
    if (fit_.is_near &&
        (size < kShortestStep || (!is_fresh() && fall_left < kPromiseWhenFailing * cost)))
      return Succeed(kWithinTolerance);
  }
  const bool is_worth_reuse = model.LengthOf(newton.step) <= fit_.radius &&
                              (fit_.is_near || fall_left > kPromiseToReuse * cost) &&
                              size >= kShortestStep;
  if (is_fresh() || is_worth_reuse) return AskTrial(model, newton);
  AskAtIterate();
  return {};
}

FitStep::Stall FitStep::AskTrial(const LinearModel& model, const DampedStep& newton) {
  const double fall_left = model.Promise(newton.step);
  const DampedStep found =
      model.LengthOf(newton.step) <= fit_.radius ? newton : model.StepWithin(fit_.radius);
  const Vector end = model.EndOf(found.step);
  if (!found.step.allFinite() || end.FirstNonFinite() || end == fit_.iterate.point ||
      RelativeSize(model, found.step) < kShortestStep)
    return EndStuck(fall_left);
  fit_.trial = {.step = FromEigen(found.step), .damping = found.damping, .fall_left = fall_left};
  state_.requests = {{.point = end, .want = Want::kResiduals}};
  return {};
}

// No step helps. A stall with forward differences only makes them central.
FitStep::Stall FitStep::EndStuck(double fall_left) {
  const LinearModel model = Model();
  const double cost = CostOf(fit_.iterate);
  const bool is_noisy =
      CostNoise(model) > kPromiseWhenFailing * cost && Noise(model) * Noise(model) < cost;
  const bool is_minimum =
      fall_left <= std::max({(is_rough() ? kPromiseWhenFailing : kPromiseWhenNear) * cost,
                             CostNoise(model), FalsePromise(model)});
  if (is_minimum && may_succeed() && !(is_rough() && is_noisy) && !is_blurred())
    return Succeed(kLostInNoise);
  if (is_minimum)
    return "the cost falls no more, because of rounding or noise; loosen stop.gradient_tolerance";
  if (std::isinf(fit_.mismatch)) {
    return "the residuals are undefined at every trial beyond this point, however near; if the "
           "model's domain ends here, set bounds";
  }
  return fmt::format(
      "the cost does not fall as the Jacobian says it should, though that promises {:.2g}% of it. "
      "The residuals may be noisy or not smooth here: {}",
      100 * fall_left / cost,
      state_.differences ? "set scales or relative_step" : "check the Jacobian");
}

// A rank that forward differences have found may be their own doing.
FitStep::Stall FitStep::Succeed(std::string reason) {
  if (fit_.is_deficient && is_rough()) return reason;
  if (Stall plateau = FindPlateau(); !plateau.empty()) return plateau;
  fit_.success = std::move(reason);
  state_.progress.gradient_norm = Model().FreeGradient().lpNorm<Eigen::Infinity>();
  AskAtIterate();
  return {};
}

// The cost is level where a parameter has run off so far that it no longer matters, or where the
// model has died away, but that is no minimum.
FitStep::Stall FitStep::FindPlateau() const {
  const LinearModel model = Model();
  if (CostOf(fit_.iterate) <= CostNoise(model)) return {};
  const char* advice = "Set bounds, or start elsewhere";
  if (fit_.is_deficient && model.ColumnLengths().isZero(0)) {
    return fmt::format("no parameter changes the residuals here, so this is a plateau. {}", advice);
  }
  for (size_t i = 0; i < fit_.start.size() && fit_.is_deficient && fit_.had_full_rank; ++i) {
    const double growth = std::abs(fit_.iterate.point[i]) / std::max(std::abs(fit_.start[i]), 1.0);
    if (growth < kRunaway) continue;
    return fmt::format(
        "{} has grown to {:.3g}, and the cost has levelled off: the minimum may lie at infinity. "
        "{}",
        NameOf(spec_, i), fit_.iterate.point[i], advice);
  }
  return {};
}

void FitStep::MoveTo(const FitPoint& point) {
  fit_.iterate = point;
  ++state_.progress.iterations;
  state_.progress.value = CostOf(point);
}

void FitStep::AskAtIterate() {
  fit_.trial.reset();
  state_.requests = {{.point = fit_.iterate.point,
                      .want = fit_.iterate.residuals.empty() ? Want::kResiduals : Want::kJacobian}};
}

void FitStep::AskAgain() {
  ForgetProgress();
  fit_.radius = 0;
  AskAtIterate();
}

void FitStep::ForgetProgress() {
  fit_.success.clear();
  fit_.is_near = false;
  fit_.last_size = fit_.mismatch = 0;
  fit_.rejections = fit_.quiet_steps = 0;
  if (fit_.trial) fit_.trial->fall_left = kInfinity;
  if (!fit_.iterate.residuals.empty()) state_.progress.value = CostOf(fit_.iterate);
  ForgetValueTrend(state_);
}

void FitStep::NameUndetermined() {
  constexpr size_t kMostNamed = 8;
  const Indices undetermined = fit_.jacobian.empty() ? Indices() : Undetermined(Model());
  if (undetermined.empty()) return;
  std::vector<std::string> names;
  for (const Eigen::Index index : undetermined) {
    if (names.size() < kMostNamed) names.push_back(NameOf(spec_, index));
  }
  const size_t others = undetermined.size() - names.size();
  state_.progress.stop_reason +=
      fmt::format(". The data do not determine {}{}", fmt::join(names, ", "),
                  others > 0 ? fmt::format(" and {} more", others) : "");
}

}  // namespace gradus::core
