#pragma once

#include <memory>

#include "gradus/core/method.h"

namespace gradus::core {

// Rises whenever the same inputs could give other bits than before.
inline constexpr uint32_t kNumericsVersion = 1;

// The most parameters that a run may have.
inline constexpr size_t kMaxDimension = 1'000'000'000;

// `spec` checked, with every default written out.
absl::StatusOr<Spec> Resolve(Spec spec, size_t dimension);

// The most memory that a run takes, in mid-step. The spec is resolved.
size_t PeakBytes(const Spec& spec, size_t dimension);

// A method with its state. Copies are cheap, since they share vectors, and go their own ways.
class Run {
 public:
  static absl::StatusOr<Run> Start(const Spec& spec, const Vector& start);
  // Trusts neither argument.
  static absl::StatusOr<Run> Restore(const Spec& spec, State state);

  const Spec& spec() const { return spec_; }
  const State& state() const { return state_; }
  const Progress& progress() const { return state_.progress; }
  size_t dimension() const { return dimension_; }
  size_t peak_bytes() const { return peak_bytes_; }

  Query Ask() const { return core::Ask(state_); }
  Vector Solution() const { return method_->Solution(state_); }

  // A step in two halves, so that a caller can store it in between.
  absl::StatusOr<Change> Tell(const Evaluation& evaluation) const;
  void Apply(Change change) { core::Apply(state_, std::move(change)); }
  absl::Status Step(const Evaluation& evaluation);

  // The same state and pending query under other settings.
  absl::StatusOr<Run> With(const Spec& spec) const;

 private:
  Run() = default;
  // A run with no state yet.
  static absl::StatusOr<Run> Configure(const Spec& spec, size_t dimension, Box* box = nullptr);

  Spec spec_;
  size_t dimension_ = 0;
  size_t peak_bytes_ = 0;
  std::shared_ptr<const Method> method_;
  State state_;
};

}  // namespace gradus::core
