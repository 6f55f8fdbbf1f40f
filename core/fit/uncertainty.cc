#include "gradus/core/fit/uncertainty.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/fit/linear_model.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

// Gives R⁻¹X column by column, since Eigen cuts a solve for a matrix into blocks by the CPU's
// caches.
Eigen::MatrixXd SolveUpper(const Eigen::MatrixXd& r, Eigen::MatrixXd x) {
  for (Eigen::Index j = 0; j < x.cols(); ++j)
    x.col(j) = r.triangularView<Eigen::Upper>().solve(Eigen::VectorXd(x.col(j)));
  return x;
}

// The variance of one weighted residual. Under a robust loss it is Huber's (Robust Statistics,
// 1981, 7.6), which for a sum of squares is their sum over the degrees of freedom.
double VarianceOf(const Cost& cost, const Eigen::VectorXd& residuals,
                  const Eigen::VectorXd& weights, Eigen::Index rank) {
  const auto counts = weights.array() > 0;
  const auto m = static_cast<double>(counts.count());
  const auto n = static_cast<double>(rank);
  const Eigen::ArrayXd curvatures = cost.Curvatures(residuals);
  const double mean = counts.select(curvatures, 0).sum() / m;
  if (!(m > n && mean > 0)) return kInfinity;
  const double spread = counts.select(curvatures - mean, 0).square().sum() / m;
  const double factor = (1 + n / m * spread / (mean * mean)) / mean;
  return factor * factor * cost.Influences(residuals).squaredNorm() / (m - n);
}

}  // namespace

std::optional<Uncertainty> UncertaintyOf(const Spec& spec, const Box& box, const State& state) {
  using Eigen::Index;
  const auto* fit = std::get_if<FitState>(&state.method);
  if (fit == nullptr || fit->jacobian.empty()) return std::nullopt;
  const LinearModel model(spec, box, state);
  const Index n = model.jacobian().cols();
  const auto is_pinned = [&](Index i) { return box.bounded() && box.lower[i] == box.upper[i]; };
  const Eigen::VectorXd residuals = ToEigen(fit->iterate.residuals);
  const Eigen::VectorXd weights = model.cost().Weighted(Eigen::VectorXd::Ones(residuals.size()));
  Eigen::MatrixXd columns = weights.asDiagonal() * model.jacobian();
  for (Index i = 0; i < n; ++i) {
    if (is_pinned(i)) columns.col(i).setZero();
  }
  const auto [lengths, qr, rank] = Factorisation(std::move(columns), model.rank_tolerance());
  const auto& order = qr.colsPermutation().indices();
  const Eigen::MatrixXd r = qr.matrixR().topLeftCorner(rank, rank);

  // Each row is that of R⁻¹ for a parameter, so that (JᵀW²J)⁻¹ has their products.
  const Eigen::MatrixXd inverse = SolveUpper(r, Eigen::MatrixXd::Identity(rank, rank));
  RowMajorMatrix rows = RowMajorMatrix::Zero(n, rank);
  for (Index k = 0; k < rank; ++k) rows.row(order[k]) = inverse.row(k) / lengths[order[k]];
  RowMajorMatrix unscaled = rows.lazyProduct(rows.transpose());

  // The columns past the rank are combinations of the others. Any parameter with a part in such a
  // combination can change without changing the residuals.
  const Eigen::MatrixXd parts = SolveUpper(r, qr.matrixR().topRightCorner(rank, n - rank));
  Uncertainty found;
  for (Index k = 0; k < n; ++k) {
    if (!is_pinned(order[k]) &&
        (k >= rank || parts.row(k).norm() > std::sqrt(model.rank_tolerance())))
      found.undetermined.push_back(order[k]);
  }
  std::ranges::sort(found.undetermined);
  for (const size_t index : found.undetermined) {
    const auto i = static_cast<Index>(index);
    unscaled.row(i).setConstant(NAN);
    unscaled.col(i).setConstant(NAN);
  }

  const double variance = VarianceOf(model.cost(), residuals, weights, rank);
  RowMajorMatrix covariance = (unscaled.array() == 0).select(0, variance * unscaled);
  for (const size_t i : found.undetermined)
    covariance.diagonal()[static_cast<Index>(i)] = kInfinity;
  const Eigen::VectorXd spreads = unscaled.diagonal().cwiseSqrt();
  const RowMajorMatrix correlations =
      unscaled.array() / spreads.lazyProduct(spreads.transpose()).array();
  found.covariance = FromEigen(covariance.reshaped<Eigen::RowMajor>());
  found.standard_errors = FromEigen(covariance.diagonal().cwiseSqrt());
  found.correlations = FromEigen(correlations.reshaped<Eigen::RowMajor>());
  return found;
}

}  // namespace gradus::core
