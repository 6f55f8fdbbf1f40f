#pragma once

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
class Optimizer {
 public:
  using VectorRef = Eigen::Ref<const Eigen::VectorXd>;

  static absl::StatusOr<Optimizer> Create(const Spec& spec, const VectorRef& start);

  // Where to evaluate next, and what is wanted there.
  Eigen::VectorXd Ask() const;
  Want want() const { return run_.state().want; }

  // A refusal changes nothing.
  absl::Status Tell(const VectorRef& gradient, std::optional<double> value = std::nullopt);
  // The objective is undefined at this trial point.
  absl::Status TellFailed();

  Eigen::VectorXd Solution() const;
  const Progress& progress() const { return run_.progress(); }

  // With the values in force.
  const Spec& spec() const { return run_.spec(); }
  absl::Status Update(const Spec& spec);

  // The format is that of the server's exports, and either side reads the other's.
  absl::Status Save(std::ostream& out) const;
  static absl::StatusOr<Optimizer> Load(std::istream& in);

 private:
  explicit Optimizer(Run run) : run_(std::move(run)) {}

  Run run_;
};

}  // namespace gradus::core
