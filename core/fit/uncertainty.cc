#include "gradus/core/fit/uncertainty.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

using Eigen::Index;

Eigen::VectorXd WeightsOf(const LinearModel& model) {
  return model.cost().Weighted(Eigen::VectorXd::Ones(model.residuals().size()));
}

// The columns of the parameters that are not pinned, with R, in the order of the pivots. Solves go
// column by column, since Eigen cuts a solve for a matrix into blocks by the CPU's caches.
struct Pivoted {
  explicit Pivoted(const LinearModel& model) {
    const Box& box = model.box();
    Indices free;
    for (Index i = 0; i < model.jacobian().cols(); ++i) {
      if (!box.bounded() || box.lower[i] != box.upper[i]) free.push_back(i);
    }
    if (free.empty()) return;
    const std::shared_ptr<const Factorisation> factors = model.Factorise(WeightsOf(model), free);
    const auto& order = factors->qr.colsPermutation().indices();
    for (const Index k : order) parameters.push_back(free[k]);
    lengths = factors->lengths(order);
    r = factors->qr.matrixR().topRows(factors->Rank(model.rank_tolerance()));
  }

  Index rank() const { return r.rows(); }
  Eigen::VectorXd Solve(const Eigen::VectorXd& x) const {
    return r.topLeftCorner(x.size(), x.size()).triangularView<Eigen::Upper>().solve(x);
  }

  Indices parameters;
  Eigen::VectorXd lengths;
  Eigen::MatrixXd r;  // It has a row for each column within the rank.
};

// The columns past the rank are combinations of the others. Any parameter with a part in such a
// combination can change without changing the residuals.
Indices UndeterminedIn(const Pivoted& pivoted, double tolerance) {
  Eigen::VectorXd parts = Eigen::VectorXd::Zero(pivoted.rank());
  for (Index k = pivoted.rank(); k < pivoted.r.cols(); ++k)
    parts += pivoted.Solve(pivoted.r.col(k)).cwiseAbs2();
  Indices found;
  for (Index k = 0; k < pivoted.r.cols(); ++k) {
    if (k >= pivoted.rank() || parts[k] > tolerance) found.push_back(pivoted.parameters[k]);
  }
  std::ranges::sort(found);
  return found;
}

// Gives (JᵀW²J)⁻¹, whose entries are the products of the rows of R⁻¹.
RowMajorMatrix InverseOfNormalMatrix(const Pivoted& pivoted, Index n) {
  const Index rank = pivoted.rank();
  RowMajorMatrix rows = RowMajorMatrix::Zero(rank, rank);
  for (Index k = 0; k < rank; ++k) {
    rows.col(k).head(k + 1) =
        pivoted.Solve(Eigen::VectorXd::Unit(k + 1, k)).cwiseQuotient(pivoted.lengths.head(k + 1));
  }
  RowMajorMatrix inverse = RowMajorMatrix::Zero(n, n);
  for (Index k = 0; k < rank; ++k) {
    for (Index l = 0; l <= k; ++l) {
      const Index i = pivoted.parameters[k];
      const Index j = pivoted.parameters[l];
      inverse(i, j) = inverse(j, i) = rows.row(k).tail(rank - k).dot(rows.row(l).tail(rank - k));
    }
  }
  return inverse;
}

// The variance of one weighted residual. Under a robust loss it is Huber's (Robust Statistics,
// 1981, 7.6), which for a sum of squares is their sum over the degrees of freedom.
double VarianceOf(const LinearModel& model, Index rank) {
  const Eigen::VectorXd weights = WeightsOf(model);
  const auto counts = weights.array() > 0;
  const auto m = static_cast<double>(counts.count());
  const auto n = static_cast<double>(rank);
  const Eigen::ArrayXd curvatures = model.cost().Curvatures(model.residuals());
  const double mean = counts.select(curvatures, 0).sum() / m;
  if (!(m > n && mean > 0)) return kInfinity;
  const double spread = counts.select(curvatures - mean, 0).square().sum() / m;
  const double factor = (1 + n / m * spread / (mean * mean)) / mean;
  return factor * factor * model.cost().Influences(model.residuals()).squaredNorm() / (m - n);
}

}  // namespace

Indices Undetermined(const LinearModel& model) {
  return UndeterminedIn(Pivoted(model), model.rank_tolerance());
}

Uncertainty UncertaintyOf(const LinearModel& model) {
  const Pivoted pivoted(model);
  RowMajorMatrix unscaled = InverseOfNormalMatrix(pivoted, model.jacobian().cols());
  const Indices undetermined = UndeterminedIn(pivoted, model.rank_tolerance());
  for (const Index i : undetermined) {
    unscaled.row(i).setConstant(NAN);
    unscaled.col(i).setConstant(NAN);
  }

  const double variance = VarianceOf(model, pivoted.rank());
  RowMajorMatrix covariance = (unscaled.array() == 0).select(0, variance * unscaled);
  for (const Index i : undetermined) covariance(i, i) = kInfinity;
  const Eigen::VectorXd spreads = unscaled.diagonal().cwiseSqrt();
  const RowMajorMatrix correlations =
      unscaled.array() / spreads.lazyProduct(spreads.transpose()).array();
  return {.covariance = FromEigen(covariance.reshaped<Eigen::RowMajor>()),
          .standard_errors = FromEigen(covariance.diagonal().cwiseSqrt()),
          .correlations = FromEigen(correlations.reshaped<Eigen::RowMajor>())};
}

}  // namespace gradus::core
