// One step of Levenberg and Marquardt's method, in Moré's form (1978): the step minimises the cost
// of r + Js within a trust region ‖Ds‖ ≤ Δ.
//
// A Jacobian costs a model run for each parameter, and a trial only one. So a trial that falls
// short is first corrected for the curvature that it has shown, and a Jacobian that has served well
// is used again. docs/methods.md derives both, and the stop rule.

#pragma once

#include "gradus/core/fit/linear_model.h"
#include "gradus/core/method.h"

namespace gradus::core {

// It changes the state in place, whose method must be a FitState.
class FitStep {
 public:
  FitStep(const Spec& spec, const Box& box, FactorisationCache& cache, State& state)
      : spec_(spec),
        box_(box),
        cache_(cache),
        state_(state),
        fit_(std::get<FitState>(state.method)) {}

  // Takes the answer to the query, and makes the next query.
  absl::StatusOr<Obstacle> Tell(const Evaluation& evaluation);

  // Asks for what the iterate needs, with the trust region as it is at the start.
  void AskAgain();
  // Forgets how near the minimum the fit has come, for when the problem has changed.
  void ForgetProgress();
  // Adds the parameters that the data do not determine to the stop reason.
  void NameUndetermined();

 private:
  // This is empty while the run can go on, and also once it has succeeded.
  using Stall = std::string;

  Stall TellJacobian(const Vector& jacobian);
  bool RestrainCollapsed(const Vector& jacobian);
  Stall StepBack(double radius);
  Stall TellTrial(const std::optional<FitPoint>& answer, FitTrial trial);
  bool AskCorrection(const LinearModel& model, const FitPoint& found, double gain, FitTrial trial);
  Stall Accept(const FitPoint& found, const FitTrial& trial, double gain);
  Stall Reject(const std::optional<FitPoint>& found, const FitTrial& trial);

  Stall Plan();
  Stall AskTrial(const LinearModel& model, const DampedStep& newton);
  Stall EndStuck(double fall_left);
  Stall Succeed(std::string reason);
  Stall FindPlateau() const;
  void AskAtIterate();
  void MoveTo(const FitPoint& point);

  LinearModel Model() const { return {spec_, box_, state_, cache_}; }
  double CostOf(const FitPoint& at) const { return Cost(spec_.fit)(ToEigen(at.residuals)); }
  bool is_fresh() const { return fit_.anchor.point == fit_.iterate.point; }
  bool is_rough() const { return state_.differences && !state_.differences->central; }
  bool is_blurred() const;
  // A gradient tolerance takes the place of the default stop rule.
  bool may_succeed() const { return !spec_.stop.gradient_tolerance; }
  double RelativeSize(const LinearModel& model, const Eigen::VectorXd& step) const;
  double Mismatch(const LinearModel& model, const FitPoint& found) const;
  double Noise(const LinearModel& model) const;
  double CostNoise(const LinearModel& model) const;
  double FalsePromise(const LinearModel& model) const;

  const Spec& spec_;
  const Box& box_;
  FactorisationCache& cache_;
  State& state_;
  FitState& fit_;
};

}  // namespace gradus::core
