#include "gradus/client/cli/demo/logistic.h"

#include <cmath>

namespace gradus::cli {

Logistic::Logistic(const Dataset& dataset)
    : inputs_(Eigen::MatrixXd::Ones(dataset.features.rows(), dataset.features.cols() + 1)),
      labels_(dataset.labels),
      classes_(std::ssize(dataset.classes)),
      outputs_(classes_ == 2 ? 1 : classes_) {
  for (Eigen::Index j = 0; j < dataset.features.cols(); ++j) {
    // Subtracting the first entry before the mean makes a constant column exactly zero.
    Eigen::ArrayXd column = dataset.features.col(j).array() - dataset.features(0, j);
    column -= column.mean();
    const double deviation = column.matrix().stableNorm() / std::sqrt(column.size());
    inputs_.col(j) = column / (deviation > 0 ? deviation : 1);
  }
}

Eigen::MatrixXd Logistic::Scores(const Eigen::VectorXd& weights) const {
  Eigen::MatrixXd scores = Eigen::MatrixXd::Zero(classes_, inputs_.rows());
  scores.bottomRows(outputs_) =
      Eigen::MatrixXd::Map(weights.data(), outputs_, inputs_.cols()) * inputs_.transpose();
  return scores;
}

double Logistic::operator()(const Eigen::VectorXd& weights, Eigen::VectorXd& gradient) const {
  constexpr double kPenalty = 1e-3;
  // The loop turns the scores into probabilities, less the one-hot labels.
  Eigen::MatrixXd errors = Scores(weights);
  double loss = 0;
  for (Eigen::Index i = 0; i < errors.cols(); ++i) {
    auto column = errors.col(i).array();
    column -= column.maxCoeff();
    const double log_total = std::log(column.exp().sum());
    loss += log_total - column[labels_[i]];
    column = (column - log_total).exp();
    column[labels_[i]] -= 1;
  }
  const auto rows = static_cast<double>(inputs_.rows());
  const Eigen::MatrixXd sums = errors.bottomRows(outputs_) * inputs_;
  gradient = sums.reshaped() / rows + kPenalty * weights;
  return loss / rows + kPenalty / 2 * weights.squaredNorm();
}

double Logistic::Accuracy(const Eigen::VectorXd& weights) const {
  const Eigen::MatrixXd scores = Scores(weights);
  double right = 0;
  for (Eigen::Index i = 0; i < scores.cols(); ++i) {
    Eigen::Index likeliest = 0;
    scores.col(i).maxCoeff(&likeliest);
    right += likeliest == labels_[i] ? 1 : 0;
  }
  return right / static_cast<double>(scores.cols());
}

}  // namespace gradus::cli
