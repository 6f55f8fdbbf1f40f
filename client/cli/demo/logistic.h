#pragma once

#include "gradus/client/cli/formats/dataset.h"

namespace gradus::cli {

// The objective of logistic regression: mean cross-entropy + (λ/2)|w|², with λ = 0.001, on
// standardised features and a column of ones.
//
// Two classes share one weight for each column. More classes have one each (softmax), and the
// weights then run class by class within each column.
class Logistic {
 public:
  explicit Logistic(const Dataset& dataset);

  Eigen::Index dimension() const { return inputs_.cols() * outputs_; }
  // Gives the value at `weights`, and writes the gradient.
  double operator()(const Eigen::VectorXd& weights, Eigen::VectorXd& gradient) const;
  // The share of rows whose likeliest class is their label.
  double Accuracy(const Eigen::VectorXd& weights) const;

 private:
  // Gives a column for each row of the data, with a score for each class.
  Eigen::MatrixXd Scores(const Eigen::VectorXd& weights) const;

  Eigen::MatrixXd inputs_;
  std::vector<int> labels_;
  Eigen::Index classes_;
  // How many classes have weights. If there are two classes, the first always scores zero.
  Eigen::Index outputs_;
};

}  // namespace gradus::cli
