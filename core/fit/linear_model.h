// The residuals near the iterate, as r + Js, and the steps s that lower their cost.

#pragma once

#include "gradus/core/fit/factorisation.h"
#include "gradus/core/fit/loss.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/state.h"

namespace gradus::core {

inline Eigen::VectorXd ToEigen(const Vector& vector) {
  return Eigen::VectorXd::Map(vector.values<double>().data(), std::ssize(vector));
}

inline Vector FromEigen(const Eigen::VectorXd& vector) {
  return Vector::Copy(std::span(vector.data(), vector.size()));
}

struct DampedStep {
  Eigen::VectorXd step;
  double damping = 0;
  bool is_deficient = false;  // Some of the free parameters depend on others.
};

class LinearModel {
 public:
  // `state` must hold a fit that has a Jacobian, and the other arguments must outlive this.
  LinearModel(const Spec& spec, const Box& box, const State& state, FactorisationCache& cache);

  const Cost& cost() const { return cost_; }
  const Box& box() const { return box_; }
  const Eigen::VectorXd& residuals() const { return residuals_; }
  const Eigen::Map<const RowMajorMatrix>& jacobian() const { return jacobian_; }
  double rank_tolerance() const { return rank_tolerance_; }

  // `columns` must not be empty.
  std::shared_ptr<const Factorisation> Factorise(const Eigen::VectorXd& weights,
                                                 const Indices& columns) const {
    return cache_.Factorise({entries_, weights, columns});
  }
  // The length of each column, with the weights that the cost gives at the iterate.
  const Eigen::VectorXd& ColumnLengths() const;
  // The cost's gradient, with a zero for each parameter that it presses against a bound.
  Eigen::VectorXd FreeGradient() const;
  // How far the cost of r + Js is below that of r.
  double Promise(const Eigen::VectorXd& step) const;
  // ‖Ds‖.
  double LengthOf(const Eigen::VectorXd& step) const { return step.cwiseProduct(metric_).norm(); }

  // Minimises the cost of r + Js inside the bounds, with ‖Ds‖ at most about `radius`.
  DampedStep StepWithin(double radius) const { return Solve(residuals_, radius, 0); }
  // The same for other residuals, with the penalty ½λ‖Ds‖² and no radius.
  DampedStep StepFor(const Eigen::VectorXd& residuals, double damping) const;

  // The end of `step`. A parameter that reaches a bound lands exactly on it.
  Vector EndOf(const Eigen::VectorXd& step) const;

 private:
  DampedStep Solve(const Eigen::VectorXd& residuals, double radius, double damping) const;
  DampedStep SolveInBox(const Eigen::VectorXd& residuals, const Eigen::VectorXd& weights,
                        double radius, double damping) const;
  DampedStep SolveFree(const Eigen::VectorXd& weighted_residuals, const Eigen::VectorXd& weights,
                       const Indices& free, double radius, double damping) const;
  bool IsPressed(Eigen::Index index, double gradient) const;

  const Box& box_;
  FactorisationCache& cache_;
  const Cost cost_;
  const Eigen::VectorXd point_;
  const Eigen::VectorXd residuals_;
  const Vector entries_;
  const Eigen::Map<const RowMajorMatrix> jacobian_;
  const Eigen::VectorXd metric_;
  // The least and the greatest move that the bounds allow.
  const Eigen::VectorXd lowest_;
  const Eigen::VectorXd highest_;
  const double rank_tolerance_;
  mutable Eigen::VectorXd column_lengths_;  // It is empty until it is asked for.
};

}  // namespace gradus::core
