#include "gradus/core/analysis/curvature_probe.h"

#include <algorithm>
#include <cmath>
#include "gradus/core/analysis/symmetric.h"
#include "gradus/core/linalg/algebra.h"
#include "gradus/core/settings/resolve.h"

namespace gradus::core {
namespace {

// Nearly symmetric: within this share. Without such checks a convex problem can show a negative
// curvature.
constexpr double kAsymmetry = 0.1;
// The directions that pass must account for this much of |Y|², or they say little about the run.
constexpr double kExplained = 0.9;

// The products of the secant pairs, each pair divided by the length of its step.
struct Products {
  Eigen::MatrixXd ss;
  Eigen::MatrixXd sy;
  Eigen::MatrixXd yy;
};

Products Multiply(std::span<const Vector> points, std::span<const Vector> gradients) {
  std::vector<Vector> s;
  std::vector<Vector> y;
  for (size_t i = 1; i < points.size(); ++i) {
    s.push_back(Plus(points[i], -1, points[i - 1]));
    y.push_back(Plus(gradients[i], -1, gradients[i - 1]));
  }
  const Eigen::Index n = std::ssize(s);
  Products products{Eigen::MatrixXd(n, n), Eigen::MatrixXd(n, n), Eigen::MatrixXd(n, n)};
  for (Eigen::Index i = 0; i < n; ++i) {
    for (Eigen::Index j = 0; j < n; ++j) {
      products.sy(i, j) = Dot(s[i], y[j]);
      products.ss(i, j) = j < i ? products.ss(j, i) : Dot(s[i], s[j]);
      products.yy(i, j) = j < i ? products.yy(j, i) : Dot(y[i], y[j]);
    }
  }
  const Eigen::VectorXd scale = products.ss.diagonal().cwiseSqrt().cwiseInverse();
  for (Eigen::MatrixXd* each : {&products.ss, &products.sy, &products.yy}) {
    *each = scale.asDiagonal() * *each * scale.asDiagonal();
  }
  return products;
}

bool IsNearlySymmetric(const Eigen::MatrixXd& matrix) {
  if (!(matrix.diagonal().minCoeff() > 0)) return false;
  const Eigen::VectorXd scale = matrix.diagonal().cwiseSqrt().cwiseInverse();
  return (scale.asDiagonal() * (matrix - matrix.transpose()) * scale.asDiagonal())
             .cwiseAbs()
             .maxCoeff() <= kAsymmetry;
}

// Successive steps are nearly parallel, so the lesser directions of their span are the first that
// rounding or a changing curvature spoils. Drop them one by one until what is left makes sense.
std::optional<Spectrum> RitzValues(const Products& products) {
  const auto [weights, directions] = SymmetricEigensystem(products.ss);
  for (Eigen::Index rank = (weights.array() > 1e-13 * weights.maxCoeff()).count(); rank > 0;
       --rank) {
    const Eigen::MatrixXd kept = directions.rightCols(rank);
    const Eigen::MatrixXd basis = kept * weights.tail(rank).cwiseSqrt().cwiseInverse().asDiagonal();
    const Eigen::MatrixXd projected =
        basis.transpose().lazyProduct(products.sy).eval().lazyProduct(basis);
    if (!IsNearlySymmetric(projected)) continue;
    const Eigen::VectorXd values = SymmetricEigenvalues((projected + projected.transpose()) / 2);
    if (!(values[0] > 0)) continue;
    if (products.yy.lazyProduct(kept).cwiseProduct(kept).sum() < kExplained * products.yy.trace())
      break;
    return Spectrum{values[0], values[rank - 1]};
  }
  return std::nullopt;
}

// Windows come often at first, so that advice comes soon and the stiff modes are seen before they
// die away. After that they are rare enough to cost a step next to nothing.
bool IsSampled(uint64_t step) {
  const uint64_t period = step < 32 ? 16 : step < 256 ? 32 : 128;
  return step % period < CurvatureProbe::kWindow;
}

// What a few consecutive evaluations show of the curvature.
struct WindowEstimate {
  // The greatest |y|/|s|. Some curvature is at least this, whatever else the window shows.
  double steepest_secant = 0;
  // The gradients are linear in the points, to rounding.
  bool quadratic = false;
  // It is unset if no symmetric positive matrix explains the gradients: they are noisy, or the
  // objective is far from a convex quadratic over these steps.
  std::optional<Spectrum> spectrum;
};

// Rayleigh-Ritz on the secant pairs s = x⁺ − x, y = g⁺ − g. On a quadratic y = As, so the pairs
// give A on the span of the steps, and its eigenvalues there lie within its true spectrum.
WindowEstimate EstimateWindow(std::span<const Vector> points, std::span<const Vector> gradients) {
  const Products products = Multiply(points, gradients);
  if (!products.ss.allFinite() || !products.sy.allFinite() || !products.yy.allFinite()) return {};
  const double asymmetry = (products.sy - products.sy.transpose()).norm() / products.sy.norm();
  return {.steepest_secant = std::sqrt(products.yy.diagonal().maxCoeff()),
          .quadratic = asymmetry <= 1e-9,
          .spectrum = asymmetry <= kAsymmetry ? RitzValues(products) : std::nullopt};
}

}  // namespace

std::optional<Dynamics> CurvatureProbe::DynamicsOf(const Run& run) {
  const MomentumTheory theory = run.info().theory;
  if (theory == MomentumTheory::kNone) return std::nullopt;
  const Hyperparameters& settings = run.spec().hyperparameters;
  return Dynamics{settings["learning_rate"], settings["momentum"],
                  theory == MomentumTheory::kNesterov};
}

bool CurvatureProbe::Watches(const Run& run) {
  return run.info().theory != MomentumTheory::kNone && run.dimension() <= kMaxDimension &&
         FindElementWiseSetting(run.spec()).empty() && !run.state().differences &&
         run.spec().hyperparameters["weight_decay"] == 0;
}

void CurvatureProbe::Observe(const Run& run, const Evaluation& evaluation) {
  if (!Watches(run)) return;
  step_rate_ = evaluation.learning_rate;
  if (!IsSampled(seen_++)) return;
  points_.push_back(run.state().request().point);
  gradients_.push_back(evaluation.gradient);
  if (points_.size() < kWindow) return;

  const WindowEstimate estimate = EstimateWindow(points_, gradients_);
  points_.clear();
  gradients_.clear();
  quadratic_ = quadratic_ && estimate.quadratic;
  stiffest_ = std::max(stiffest_, estimate.steepest_secant);
  if (estimate.spectrum) {
    flattest_ = std::min(flattest_, estimate.spectrum->flattest);
    stiffest_ = std::max(stiffest_, estimate.spectrum->stiffest);
  }
  if (verdicts_.size() >= 4) verdicts_.erase(verdicts_.begin());
  verdicts_.push_back(estimate.spectrum ? 1 : 0);
}

void CurvatureProbe::OnSpecChanged() {
  // The count starts again, and the samples of an unfinished window become its first steps.
  seen_ = points_.size();
  step_rate_.reset();
}

std::optional<Spectrum> CurvatureProbe::spectrum() const {
  if (std::ranges::count(verdicts_, 1) < 3 || !(flattest_ > 0 && flattest_ <= stiffest_))
    return std::nullopt;
  return Spectrum{flattest_, stiffest_};
}

bool CurvatureProbe::IsValidFor(const Run& run) const {
  const auto whole = [&](const Vector& vector) { return vector.size() == run.dimension(); };
  return points_.size() == gradients_.size() && points_.size() < kWindow &&
         std::ranges::all_of(points_, whole) && std::ranges::all_of(gradients_, whole);
}

}  // namespace gradus::core
