#include "gradus/core/analysis/report.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/analysis/symmetric.h"
#include "gradus/core/evaluation.h"
#include "gradus/core/settings/hyperparameters.h"

namespace gradus::core {
namespace {

absl::Status CheckQuestion(const MomentumQuestion& question) {
  // Wide enough for any problem, and narrow enough that no product overflows.
  constexpr Range kMagnitude{1e-75, 1e75, true, true};
  const size_t modes = question.curvatures.size();
  if (modes == 0) return Error(kBadRequest, "give curvatures or a matrix");
  if (modes > kMaxModes)
    return Error(kOverLimit, "there are {} curvatures; the limit is {}", modes, kMaxModes);
  if (question.trajectory_steps > kMaxTrajectoryPoints / modes) {
    return Error(kOverLimit, "trajectory_steps is {}; with {} modes the limit is {}",
                 question.trajectory_steps, modes, kMaxTrajectoryPoints / modes);
  }
  for (size_t i = 0; i < modes; ++i) {
    if (question.curvatures[i] <= 0) {
      return Error(kBadSetting, "curvatures[{}] is {}, so the quadratic is not positive definite",
                   i, question.curvatures[i]);
    }
    GRADUS_RETURN_IF_ERROR(
        CheckRange(fmt::format("curvatures[{}]", i), question.curvatures[i], kMagnitude));
  }
  GRADUS_RETURN_IF_ERROR(
      CheckRange("learning_rate", question.learning_rate.value_or(1), kMagnitude));
  GRADUS_RETURN_IF_ERROR(CheckRange("momentum", question.momentum.value_or(0), kFraction));
  return CheckRange("tolerance", question.tolerance, {0, 1, false, false});
}

}  // namespace

absl::StatusOr<MomentumReport> AnalyzeMomentum(const MomentumQuestion& question) {
  GRADUS_RETURN_IF_ERROR(CheckQuestion(question));
  const auto [flattest, stiffest] = std::ranges::minmax(question.curvatures);
  MomentumReport report{.analysed = BestTuning({flattest, stiffest}, question.nesterov,
                                               question.learning_rate, question.momentum),
                        .best = BestTuning({flattest, stiffest}, question.nesterov)};
  const Dynamics dynamics{report.analysed.learning_rate, report.analysed.momentum,
                          question.nesterov};
  for (const double curvature : question.curvatures) {
    report.modes.push_back(AnalyzeMode(dynamics, curvature, question.trajectory_steps));
  }
  report.max_stable_learning_rate = MaxStableLearningRate(dynamics, stiffest);
  report.steps_needed = StepsNeeded(dynamics, question.curvatures, question.tolerance);
  return report;
}

absl::StatusOr<std::vector<double>> CurvaturesOf(const Vector& matrix) {
  if (matrix.size() > kMaxMatrixRows * kMaxMatrixRows) {
    return Error(kOverLimit,
                 "matrix has {} values; the limit is {} rows. Give its eigenvalues instead",
                 matrix.size(), kMaxMatrixRows);
  }
  const Eigen::Index n = std::lround(std::sqrt(matrix.size()));
  if (n == 0 || n * n != std::ssize(matrix))
    return Error(kWrongLength, "matrix has {} values, so it is not square", matrix.size());
  GRADUS_RETURN_IF_ERROR(CheckFinite(matrix, "matrix"));

  const Vector wide = matrix.As(DataType::kFloat64);
  const Eigen::MatrixXd a = Eigen::MatrixXd::Map(wide.values<double>().data(), n, n).transpose();
  Eigen::Index i = 0;
  Eigen::Index j = 0;
  const double rounding = matrix.type() == DataType::kFloat32 ? 1e-5 : 1e-9;
  if ((a - a.transpose()).cwiseAbs().maxCoeff(&i, &j) > rounding * a.cwiseAbs().maxCoeff()) {
    return Error(kBadSetting, "matrix is not symmetric: [{0}][{1}] is {2} but [{1}][{0}] is {3}", i,
                 j, a(i, j), a(j, i));
  }
  const Eigen::VectorXd values = SymmetricEigenvalues(a / 2 + a.transpose() / 2);
  // Anything smaller could be a zero, rounded.
  if (!(values[0] > 4 * std::numeric_limits<double>::epsilon() * values[n - 1])) {
    return Error(kBadSetting,
                 "matrix is not positive definite: its eigenvalues run from {:.6g} to {:.6g}",
                 values[0], values[n - 1]);
  }
  return std::vector(values.begin(), values.end());
}

}  // namespace gradus::core
