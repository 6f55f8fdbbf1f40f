// Eigen's solver is slow to compile, so one file instantiates it for all.
#pragma once

#include <Eigen/Core>

namespace gradus::core {

// These read the lower triangle. Eigenvalues ascend.
Eigen::VectorXd SymmetricEigenvalues(const Eigen::MatrixXd& matrix);

struct Eigensystem {
  Eigen::VectorXd values;
  Eigen::MatrixXd vectors;  // Each column is an eigenvector.
};
Eigensystem SymmetricEigensystem(const Eigen::MatrixXd& matrix);

}  // namespace gradus::core
