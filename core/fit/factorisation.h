// The factorisation of a Jacobian, on which a fit's steps and its covariance rest.
//
// It is Householder QR with column pivoting, which Eigen does not cut into blocks, so the results
// do not depend on the CPU's caches.

#pragma once

#include <Eigen/QR>
#include <memory>
#include <mutex>
#include <vector>

#include "gradus/core/linalg/vector.h"

namespace gradus::core {

using RowMajorMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Indices = std::vector<Eigen::Index>;

// Some columns of a Jacobian, with a weight for each row.
struct WeightedColumns {
  Vector jacobian;  // It is laid out row by row.
  Eigen::VectorXd weights;
  Indices columns;
};

// The columns are each divided by their length, and factorised.
struct Factorisation {
  explicit Factorisation(WeightedColumns columns);

  // A column counts only if it is further than `tolerance` from those before it.
  Eigen::Index Rank(double tolerance) const;

  WeightedColumns of;
  Eigen::VectorXd lengths;  // A column of zeros has the length 1.
  Eigen::ColPivHouseholderQR<Eigen::MatrixXd> qr;
};

// Keeps the latest factorisation, since one Jacobian serves for many trials and for the covariance.
// It changes no result, and may serve many threads.
class FactorisationCache {
 public:
  std::shared_ptr<const Factorisation> Factorise(WeightedColumns columns);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Factorisation> latest_;  // The mutex guards it.
};

}  // namespace gradus::core
