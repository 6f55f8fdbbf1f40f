#include "gradus/core/fit/linear_model.h"

#include <Eigen/Jacobi>
#include <algorithm>
#include <cmath>

#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// Columns that differ by less than the first share are taken to be the same. From differences it is
// some times their error, but no more than the last share.
constexpr double kRankToleranceOfExact = 1e-13;
constexpr double kErrorsInRankTolerance = 10;
constexpr double kCoarsestRankTolerance = 1e-4;

// A step may miss the radius by this share (Moré, 1978).
constexpr double kRadiusSlack = 0.1;
constexpr int kMostDampings = 30;

// Reweighting goes on until the step changes by less than this share.
constexpr double kSettled = 1e-3;
constexpr int kMostReweightings = 50;

const FitState& FitOf(const State& state) { return std::get<FitState>(state.method); }

VectorXd RoomTo(const Vector& bound, const VectorXd& point, double unbounded) {
  return bound.empty() ? VectorXd::Constant(point.size(), unbounded).eval()
                       : (ToEigen(bound) - point).eval();
}

// Solves Rz = c, for a triangle R that may have further columns. Parameters that depend on each
// other then share the step, which keeps one from staying at a zero that hides others.
VectorXd ShortestSolution(const MatrixXd& r, const VectorXd& c) {
  if (r.rows() == r.cols()) return r.triangularView<Eigen::Upper>().solve(c);
  VectorXd z = VectorXd::Zero(r.cols());
  if (r.rows() == 0) return z;
  const Eigen::ColPivHouseholderQR<MatrixXd> qr(r.transpose());
  const VectorXd permuted = qr.colsPermutation().transpose() * c;
  z.head(c.size()) =
      qr.matrixR().topRows(c.size()).triangularView<Eigen::Upper>().transpose().solve(permuted);
  return qr.householderQ() * z;
}

struct Penalised {
  VectorXd z;
  double curvature;  // zᵀ(BᵀB + λI)⁻¹z, which is minus half the derivative of ‖z‖² in λ.
};

// Minimises ‖Bz + c‖² + λ‖z‖², for an upper triangle B that may have further columns. Each row of
// √λ I in turn is rotated into the triangle (Moré, 1978), and c goes along as a last column.
Penalised SolvePenalised(const MatrixXd& b, const VectorXd& c, double damping) {
  const Index n = b.cols();
  RowMajorMatrix rows = RowMajorMatrix::Zero(n + 1, n + 1);
  rows.topRows(b.rows()) << b, -c;
  for (Index j = 0; j < n; ++j) {
    rows.row(n).setZero();
    rows(n, j) = std::sqrt(damping);
    for (Index k = j; k < n; ++k) {
      Eigen::JacobiRotation<double> rotation;
      rotation.makeGivens(rows(k, k), rows(n, k));
      rows.rightCols(n + 1 - k).applyOnTheLeft(k, n, rotation.adjoint());
    }
  }
  const auto r = rows.topLeftCorner(n, n).triangularView<Eigen::Upper>();
  const VectorXd z = r.solve(VectorXd(rows.col(n).head(n)));
  return {z, r.transpose().solve(z).squaredNorm()};
}

// Finds the λ at which ‖z‖ is the radius, by Newton's method on 1/‖z‖, which is nearly linear in λ.
DampedStep SolveOnRadius(const MatrixXd& b, const VectorXd& c, double radius) {
  double low = 0;
  double high = (b.transpose() * c).norm() / radius;
  DampedStep found{VectorXd::Zero(b.cols())};
  double next = 0;
  for (int i = 0; i < kMostDampings && high > 0; ++i) {
    found.damping = next > low && next < high ? next : std::max(1e-3 * high, std::sqrt(low * high));
    const auto [z, curvature] = SolvePenalised(b, c, found.damping);
    found.step = z;
    const double length = z.norm();
    if (std::abs(length - radius) <= kRadiusSlack * radius) break;
    (length > radius ? low : high) = found.damping;
    next = found.damping + (length / radius - 1) * (length * length / curvature);
  }
  return found;
}

}  // namespace

LinearModel::LinearModel(const Spec& spec, const Box& box, const State& state,
                         FactorisationCache& cache)
    : box_(box),
      cache_(cache),
      cost_(spec.fit),
      point_(ToEigen(FitOf(state).iterate.point)),
      residuals_(ToEigen(FitOf(state).iterate.residuals)),
      entries_(FitOf(state).jacobian),
      jacobian_(entries_.values<double>().data(), residuals_.size(), point_.size()),
      metric_(ToEigen(FitOf(state).metric)),
      lowest_(RoomTo(box.lower, point_, -kInfinity)),
      highest_(RoomTo(box.upper, point_, kInfinity)),
      rank_tolerance_(std::clamp(
          state.differences ? kErrorsInRankTolerance * state.differences->relative_error : 0,
          kRankToleranceOfExact, kCoarsestRankTolerance)) {}

const VectorXd& LinearModel::ColumnLengths() const {
  if (column_lengths_.size() == 0) {
    column_lengths_ =
        MatrixXd(cost_.Reweights(residuals_).asDiagonal() * jacobian_).colwise().stableNorm();
  }
  return column_lengths_;
}

bool LinearModel::IsPressed(Index index, double gradient) const {
  return (gradient >= 0 && lowest_[index] == 0 && (gradient > 0 || highest_[index] == 0)) ||
         (gradient < 0 && highest_[index] == 0);
}

VectorXd LinearModel::FreeGradient() const {
  VectorXd gradient =
      jacobian_.transpose() * cost_.Reweights(residuals_).cwiseAbs2().cwiseProduct(residuals_);
  for (Index i = 0; i < gradient.size(); ++i) {
    if (IsPressed(i, gradient[i])) gradient[i] = 0;
  }
  return gradient;
}

double LinearModel::Promise(const VectorXd& step) const {
  const VectorXd change = jacobian_ * step;
  // By the midpoint rule, which is exact for a sum of squares, a small promise is not lost in the
  // rounding of two costs.
  const VectorXd middle = residuals_ + change / 2;
  const double by_slope = -cost_.Reweights(middle).cwiseAbs2().cwiseProduct(middle).dot(change);
  if (cost_.is_linear()) return by_slope;
  const double now = cost_(residuals_);
  const double by_costs = now - cost_(residuals_ + change);
  return std::abs(by_costs) > 1e-8 * now ? by_costs : by_slope;
}

DampedStep LinearModel::StepFor(const VectorXd& residuals, double damping) const {
  return Solve(residuals, kInfinity, damping);
}

Vector LinearModel::EndOf(const VectorXd& step) const {
  VectorXd end = point_ + step;
  for (Index i = 0; i < end.size() && box_.bounded(); ++i) {
    if (step[i] <= lowest_[i]) end[i] = box_.lower[i];
    if (step[i] >= highest_[i]) end[i] = box_.upper[i];
  }
  return box_.Clamp(FromEigen(end));
}

// A robust loss is minimised by reweighting the linear model, which costs no evaluation.
DampedStep LinearModel::Solve(const VectorXd& residuals, double radius, double damping) const {
  DampedStep found = SolveInBox(residuals, cost_.Reweights(residuals), radius, damping);
  for (int i = 0; i < kMostReweightings && !cost_.is_linear(); ++i) {
    const VectorXd before = found.step;
    found = SolveInBox(residuals, cost_.Reweights(residuals + jacobian_ * before), radius, damping);
    if (!(LengthOf(found.step - before) > kSettled * LengthOf(before))) break;
  }
  return found;
}

// Each pass solves for the free parameters, goes as far that way as the bounds allow, and fixes
// those that have reached one.
DampedStep LinearModel::SolveInBox(const VectorXd& residuals, const VectorXd& weights,
                                   double radius, double damping) const {
  const auto misfit = [&](const VectorXd& step) {
    return weights.cwiseProduct(residuals + jacobian_ * step).eval();
  };
  const VectorXd gradient = jacobian_.transpose() * weights.cwiseAbs2().cwiseProduct(residuals);
  Indices free;
  for (Index i = 0; i < gradient.size(); ++i) {
    if (!IsPressed(i, gradient[i])) free.push_back(i);
  }
  DampedStep found{VectorXd::Zero(point_.size()), damping};
  while (!free.empty()) {
    const VectorXd from = found.step;
    VectorXd aim = from;
    aim(free).setZero();
    found = SolveFree(misfit(aim), weights, free, radius, damping);
    aim(free) = found.step;
    const VectorXd clamped = aim.cwiseMax(lowest_).cwiseMin(highest_);
    found.step = clamped;
    if (clamped == aim || !aim.allFinite()) break;

    const VectorXd shares =
        (clamped.array() == aim.array()).select(1, (clamped - from).cwiseQuotient(aim - from));
    const double share = shares.minCoeff();
    const VectorXd walked = (shares.array() == share).select(clamped, from + share * (aim - from));
    // Fixing all at once saves passes, if it does no harm.
    const bool fixes_all = share > 0 && misfit(clamped).norm() <= misfit(walked).norm();
    if (!fixes_all) found.step = walked;
    std::erase_if(free,
                  [&](Index i) { return fixes_all ? clamped[i] != aim[i] : shares[i] == share; });
  }
  return found;
}

DampedStep LinearModel::SolveFree(const VectorXd& weighted_residuals, const VectorXd& weights,
                                  const Indices& free, double radius, double damping) const {
  const std::shared_ptr<const Factorisation> factors = Factorise(weights, free);
  const auto& [of, lengths, qr] = *factors;
  const Index rank = factors->Rank(rank_tolerance_);
  const Index n = std::ssize(free);
  const Index rows = std::min(qr.rows(), n);
  const VectorXd c = (qr.householderQ().adjoint() * weighted_residuals).head(rows);
  const VectorXd metric = metric_(free);
  const MatrixXd r = qr.matrixR().topRows(rows).triangularView<Eigen::Upper>();

  if (damping == 0) {
    const VectorXd pivoted = ShortestSolution(r.topRows(rank), -c.head(rank));
    const VectorXd step = (qr.colsPermutation() * pivoted).cwiseQuotient(lengths);
    if (step.cwiseProduct(metric).norm() <= (1 + kRadiusSlack) * radius) return {step, 0, rank < n};
  }
  // In z = Ds, in the order of the pivots, the weighted Jacobian is QB.
  const VectorXd units = qr.colsPermutation().transpose() * lengths.cwiseQuotient(metric);
  const MatrixXd b = r * units.asDiagonal();
  DampedStep found = damping > 0 ? DampedStep{SolvePenalised(b, c, damping).z, damping}
                                 : SolveOnRadius(b, c, radius);
  found.step = (qr.colsPermutation() * found.step).cwiseQuotient(metric).eval();
  return found;
}

}  // namespace gradus::core
