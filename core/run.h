#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "gradus/core/method.h"
#include "gradus/core/registry.h"

namespace gradus::core {

// Checks `spec`, and gives it with every default written out.
absl::StatusOr<Spec> Resolve(Spec spec, size_t dimension);

// The most memory that a run with this resolved spec takes, in the middle of a step.
size_t PeakBytes(const Spec& spec, size_t dimension);

// A method with its state. Copies are cheap, since they share vectors, and are independent.
class Run {
 public:
  static absl::StatusOr<Run> Start(const Spec& spec, const Vector& start);
  // The same with a method that need not be in the registry. `info` must outlive the run.
  static absl::StatusOr<Run> Start(const MethodInfo& info, const Spec& spec, const Vector& start);
  // Checks both arguments, which may have come from a damaged file.
  static absl::StatusOr<Run> Restore(const Spec& spec, State state);

  const MethodInfo& info() const { return *info_; }
  const Spec& spec() const { return spec_; }
  const State& state() const { return state_; }
  const Progress& progress() const { return state_.progress; }
  size_t dimension() const { return dimension_; }
  size_t peak_bytes() const { return PeakBytesIn(state_); }
  // The same for a later state. It differs once a fit has learnt how many residuals there are.
  size_t PeakBytesIn(const State& state) const;

  // The requests that have yet to be answered.
  Query Ask() const;
  // Gives null if the query has no such request, answered or not.
  const Request* FindRequest(uint32_t id) const;
  bool IsAnswered(uint32_t id) const;
  Vector Solution() const { return method_->Solution(state_); }
  Vector Derive(Derived what) const { return method_->Derive(state_, what); }

  // Takes the answer to one request. When it is the last, the method makes a step.
  absl::Status Step(const Evaluation& evaluation);

  // The same in three parts, so that a caller can store the change before it is applied. Tell
  // computes it, Reserve allocates what applying it needs, and Apply cannot fail. The run must not
  // be copied or asked between the last two.
  absl::StatusOr<Change> Tell(const Evaluation& evaluation) const;
  void Reserve(const Change& change);
  void Apply(Change&& change) noexcept;

  // The change to a state that was read from a log, if it is one that this run can be in.
  absl::StatusOr<Change> ChangeTo(const State& state) const;

  // The same state and pending query under other settings. A stopped run is reopened if the new
  // stop rules would not have stopped it.
  //
  // With `objective_changed` the values are forgotten, and a search asks at its solution instead. A
  // query that is withdrawn in this way uses up its step, so that a late answer to it is refused.
  absl::StatusOr<Run> With(const Spec& spec, bool objective_changed = false) const;
  // The same run with the whole of its query still to be answered.
  Run WithoutAnswers() const;
  // Refuses an answer that does not have what `want` needs in `state`.
  absl::Status CheckLength(const State& state, Want want, const Evaluation& evaluation) const;

 private:
  Run() = default;

  // Makes a run that has no state yet.
  static absl::StatusOr<Run> Configure(const MethodInfo& info, const Spec& spec, size_t dimension,
                                       Box& box);
  absl::Status CheckAnswer(const Evaluation& evaluation) const;
  absl::Status CheckState(const State& state) const;
  // `change` starts as a copy of the state.
  absl::Status Answer(const Evaluation& evaluation, Change& change) const;
  absl::Status MakeStep(std::span<const Evaluation> answers, Change& change) const;

  void ForgetObjective(const State& before, Change& change) const;

  const MethodInfo* info_ = nullptr;
  Spec spec_;
  size_t dimension_ = 0;
  size_t peak_bytes_ = 0;
  std::shared_ptr<const Method> method_;
  State state_;
};

}  // namespace gradus::core
