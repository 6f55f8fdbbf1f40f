#include "gradus/core/analysis/ritz.h"

#include <cmath>

#include "gradus/core/analysis/symmetric.h"
#include "gradus/core/linalg/algebra.h"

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

}  // namespace

WindowEstimate EstimateWindow(std::span<const Vector> points, std::span<const Vector> gradients) {
  const Products products = Multiply(points, gradients);
  if (!products.ss.allFinite() || !products.sy.allFinite() || !products.yy.allFinite()) return {};
  const double asymmetry = (products.sy - products.sy.transpose()).norm() / products.sy.norm();
  return {.steepest_secant = std::sqrt(products.yy.diagonal().maxCoeff()),
          .quadratic = asymmetry <= 1e-9,
          .spectrum = asymmetry <= kAsymmetry ? RitzValues(products) : std::nullopt};
}

}  // namespace gradus::core
