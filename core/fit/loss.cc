#include "gradus/core/fit/loss.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradus::core {
namespace {

// The C library picks its double functions by the CPU, but has only one of each for long double.
constexpr std::array kLosses = std::to_array<Cost::Loss>({
    {"linear", [](double z) { return z; }, [](double /*z*/) { return 1.0; },
     [](double /*z*/) { return 1.0; }},
    {"soft_l1", [](double z) { return 2 * z / (std::sqrt(1 + z) + 1); },
     [](double z) { return 1 / std::sqrt(1 + z); },
     [](double z) { return 1 / ((1 + z) * std::sqrt(1 + z)); }},
    {"huber", [](double z) { return z <= 1 ? z : 2 * std::sqrt(z) - 1; },
     [](double z) { return z <= 1 ? 1 : 1 / std::sqrt(z); },
     [](double z) { return z <= 1 ? 1.0 : 0.0; }},
    {"cauchy",
     [](double z) { return static_cast<double>(std::log1p(static_cast<long double>(z))); },
     [](double z) { return 1 / (1 + z); }, [](double z) { return (2 / (1 + z) - 1) / (1 + z); }},
    {"arctan", [](double z) { return static_cast<double>(std::atan(static_cast<long double>(z))); },
     [](double z) { return 1 / (1 + z * z); },
     [](double z) { return (4 / (1 + z * z) - 3) / (1 + z * z); }},
});

const Cost::Loss* FindLoss(const std::string& name) {
  return name.empty() ? kLosses.begin() : std::ranges::find(kLosses, name, &Cost::Loss::name);
}

}  // namespace

absl::Status CheckLoss(const std::string& name) {
  if (FindLoss(name) != kLosses.end()) return absl::OkStatus();
  std::vector<std::string_view> names;
  names.reserve(kLosses.size());
  for (const Cost::Loss& loss : kLosses) names.push_back(loss.name);
  return Error(kBadSetting, "there is no loss {}; choose from: {}", Quote(name),
               fmt::join(names, ", "));
}

Cost::Cost(const Fit& fit)
    : fit_(fit), loss_(*FindLoss(fit.loss)), scale_(fit.f_scale.value_or(1)) {}

bool Cost::is_linear() const { return &loss_ == kLosses.begin(); }

Eigen::VectorXd Cost::Weighted(const Eigen::VectorXd& residuals) const {
  if (fit_.weights.empty()) return residuals;
  return residuals.cwiseProduct(Eigen::VectorXd::Map(fit_.weights.data(), residuals.size()));
}

double Cost::operator()(const Eigen::VectorXd& residuals) const {
  if (is_linear()) return Weighted(residuals).squaredNorm() / 2;
  const Eigen::ArrayXd z = (Weighted(residuals) / scale_).array().square();
  return scale_ * scale_ * z.unaryExpr(loss_.rho).sum() / 2;
}

Eigen::VectorXd Cost::Slopes(const Eigen::VectorXd& residuals) const {
  return (Weighted(residuals) / scale_).cwiseAbs2().unaryExpr(loss_.slope);
}

Eigen::VectorXd Cost::Reweights(const Eigen::VectorXd& residuals) const {
  return Weighted(Slopes(residuals).cwiseSqrt());
}

Eigen::VectorXd Cost::Influences(const Eigen::VectorXd& residuals) const {
  return Slopes(residuals).cwiseProduct(Weighted(residuals));
}

Eigen::VectorXd Cost::Curvatures(const Eigen::VectorXd& residuals) const {
  return (Weighted(residuals) / scale_).cwiseAbs2().unaryExpr(loss_.curvature);
}

}  // namespace gradus::core
