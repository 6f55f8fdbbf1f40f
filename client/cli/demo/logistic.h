#pragma once

#include "gradus/client/cli/formats/dataset.h"

namespace gradus::cli {

// Mean cross-entropy + (λ/2)|w|², with λ = 0.001, on standardised features and a column of ones.
// Two classes share one weight for each column. More classes have one each (softmax), and the
// weights then run class by class within each column.
class Logistic {
 public:
  explicit Logistic(const Dataset& dataset);

  Eigen::Index dimension() const { return inputs_.cols() * outputs_; }
  double operator()(const Eigen::VectorXd& weights, Eigen::VectorXd& gradient) const;
  // The share of rows whose likeliest class is their label.
  double Accuracy(const Eigen::VectorXd& weights) const;

 private:
  // A column for each row of the data, with a score for each class.
  Eigen::MatrixXd Scores(const Eigen::VectorXd& weights) const;

  Eigen::MatrixXd inputs_;
  std::vector<int> labels_;
  Eigen::Index classes_;
  Eigen::Index outputs_;  // Classes that have weights. Of two, the first always scores zero.
};

}  // namespace gradus::cli
