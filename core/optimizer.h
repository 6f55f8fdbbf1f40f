#pragma once

#include <absl/status/statusor.h>

#include <Eigen/Core>
#include <iosfwd>
#include <optional>

#include "gradus/core/run.h"

namespace gradus::core {

// An optimiser in this process, with Eigen vectors in and out.
//
//   auto optimizer = Optimizer::Create({.method = "adam"}, start);
//   while (optimizer->progress().running()) {
//     absl::Status told = optimizer->Tell(Gradient(optimizer->Ask()));
//   }
//   Eigen::VectorXd answer = optimizer->Solution();
//
// Eigen allocates differently under flags such as -mavx2, so everything that touches an Eigen
// vector is inline here, and is compiled with the caller's flags.
class Optimizer {
 public:
  using VectorRef = Eigen::Ref<const Eigen::VectorXd>;

  static absl::StatusOr<Optimizer> Create(const Spec& spec, const VectorRef& start) {
    absl::StatusOr<Run> run = Run::Start(spec, FromEigen(start));
    if (!run.ok()) return run.status();
    return Optimizer(*std::move(run));
  }

  // Where to evaluate next, and what is wanted there.
  Eigen::VectorXd Ask() const { return ToEigen(run_.Ask().requests.front().Where()); }
  Want want() const { return run_.Ask().requests.front().want; }

  // A refusal changes nothing.
  absl::Status Tell(const VectorRef& gradient, std::optional<double> value = std::nullopt) {
    return Answer({.gradient = FromEigen(gradient), .value = value});
  }
  // These answer a query that wants only the value, the residuals, or their Jacobian.
  absl::Status TellValue(double value) { return Answer({.value = value}); }
  absl::Status TellResiduals(const VectorRef& residuals) { return Tell(residuals); }
  absl::Status TellJacobian(const Eigen::Ref<const Eigen::MatrixXd>& jacobian) {
    return Tell(Eigen::VectorXd(jacobian.transpose().reshaped()));
  }
  // Says that the objective is undefined at this trial point.
  absl::Status TellFailed() { return Answer({.failed = true}); }

  Eigen::VectorXd Solution() const { return ToEigen(run_.Solution()); }
  const Progress& progress() const { return run_.progress(); }

  // The spec has every default written out.
  const Spec& spec() const { return run_.spec(); }
  // With `objective_changed`, the values so far are forgotten and the curvature is kept.
  absl::Status Update(const Spec& spec, bool objective_changed = false);

  // The format is that of the server's exports, and either side reads the other's.
  absl::Status Save(std::ostream& out) const;
  static absl::StatusOr<Optimizer> Load(std::istream& in);

 private:
  explicit Optimizer(Run run) : run_(std::move(run)) {}

  absl::Status Answer(Evaluation evaluation);

  static Vector FromEigen(const VectorRef& values) {
    return Vector::Copy(std::span(values.data(), values.size()));
  }

  static Eigen::VectorXd ToEigen(const Vector& vector) {
    const Vector wide = vector.As(DataType::kFloat64);
    return Eigen::VectorXd::Map(wide.values<double>().data(), std::ssize(wide));
  }

  Run run_;
};

}  // namespace gradus::core
