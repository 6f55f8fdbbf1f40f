#include "gradus/core/fit/factorisation.h"

#include <cmath>

namespace gradus::core {
namespace {

// The bits of the Jacobians are compared, because a state that is stored or logged may be rebuilt.
bool IsSame(const WeightedColumns& a, const WeightedColumns& b) {
  return a.columns == b.columns && a.weights.size() == b.weights.size() && a.weights == b.weights &&
         a.jacobian == b.jacobian;
}

}  // namespace

Factorisation::Factorisation(WeightedColumns columns) : of(std::move(columns)) {
  const Eigen::Index m = of.weights.size();
  const Eigen::Map<const RowMajorMatrix> jacobian(of.jacobian.values<double>().data(), m,
                                                  std::ssize(of.jacobian) / m);
  Eigen::MatrixXd scaled = of.weights.asDiagonal() * jacobian(Eigen::indexing::all, of.columns);
  lengths = scaled.colwise().stableNorm();
  lengths = (lengths.array() > 0).select(lengths, 1);
  scaled.array().rowwise() /= lengths.transpose().array();
  qr.compute(scaled);
}

Eigen::Index Factorisation::Rank(double tolerance) const {
  const auto diagonal = qr.matrixR().diagonal();
  Eigen::Index rank = 0;
  while (rank < diagonal.size() && std::abs(diagonal[rank]) > tolerance) ++rank;
  return rank;
}

std::shared_ptr<const Factorisation> FactorisationCache::Factorise(WeightedColumns columns) {
  const std::scoped_lock lock(mutex_);
  if (latest_ == nullptr || !IsSame(latest_->of, columns)) {
    latest_.reset();  // Its memory is needed for the next.
    latest_ = std::make_shared<const Factorisation>(std::move(columns));
  }
  return latest_;
}

}  // namespace gradus::core
