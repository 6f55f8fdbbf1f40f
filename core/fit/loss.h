// The cost of residuals r, with weights w, a loss ρ and its scale C:
//
//   ½ Σ C² ρ((wᵢ rᵢ / C)²)

#pragma once

#include <Eigen/Core>

#include "gradus/core/base/error.h"
#include "gradus/core/spec.h"

namespace gradus::core {

// Refuses a name that is not that of a loss.
absl::Status CheckLoss(const std::string& name);

class Cost {
 public:
  // The loss must have passed CheckLoss, and `fit` must outlive this.
  explicit Cost(const Fit& fit);

  double operator()(const Eigen::VectorXd& residuals) const;
  // wᵢ rᵢ.
  Eigen::VectorXd Weighted(const Eigen::VectorXd& residuals) const;
  // wᵢ √ρ′. With these for weights, a sum of squares has the cost's gradient at `residuals`, and
  // lies above the cost everywhere else.
  Eigen::VectorXd Reweights(const Eigen::VectorXd& residuals) const;
  // ψ = ρ′ wᵢ rᵢ, which is how hard each residual pulls.
  Eigen::VectorXd Influences(const Eigen::VectorXd& residuals) const;
  // ψ′ = ρ′ + 2zρ″, which is how fast the pull grows.
  Eigen::VectorXd Curvatures(const Eigen::VectorXd& residuals) const;
  bool is_linear() const;

  struct Loss {
    std::string_view name;
    double (*rho)(double z);
    double (*slope)(double z);
    double (*curvature)(double z);
  };

 private:
  Eigen::VectorXd Slopes(const Eigen::VectorXd& residuals) const;

  const Fit& fit_;
  const Loss& loss_;
  const double scale_;
};

}  // namespace gradus::core
