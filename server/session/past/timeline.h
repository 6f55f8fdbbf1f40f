// Reads a session's past by replaying its log. Every call here may block.
#pragma once

#include <deque>
#include <memory>

#include "gradus/server/session/persistence/session_log.h"

namespace gradus::session {

inline constexpr core::Reason kNotKept{absl::StatusCode::kOutOfRange, "NOT_KEPT"};

// A session at one moment, with the records that led there. Those may be dropped meanwhile, oldest
// first, which reading them then takes for damage: see Session::ExplainLoss.
struct Timeline {
  SessionState now;
  std::shared_ptr<const Records> records;
};

// The session as it stood after `step` steps, and before any answer to the next. Its revision is
// the one that it had then, and its past is today's.
absl::StatusOr<SessionState> StateAtStep(const Timeline& timeline, uint64_t step);

// A place in a timeline, which moves forwards over the branch that was not abandoned.
class Cursor {
 public:
  // It starts at or before the end of `step`. The past must not be empty, and must outlive this.
  static absl::StatusOr<Cursor> Before(const Timeline& timeline, uint64_t step);

  const SessionState& state() const { return state_; }
  bool at_end() const { return state_.revision() >= timeline_->now.revision(); }
  // Moves on by one revision. If that is an evaluation, `visit` sees it before it is applied.
  absl::Status Advance(SessionLog::Visitor visit);

 private:
  Cursor(const Timeline& timeline, SessionLog log, SessionState state)
      : timeline_(&timeline), log_(std::move(log)), state_(std::move(state)) {}

  const Timeline* timeline_;
  SessionLog log_;
  SessionState state_;
};

struct KeptEvaluation {
  uint64_t step = 0;
  core::Request request;
  core::Evaluation evaluation;  // For residuals, its value is their cost.
  Timestamp time = 0;
  bool accepted = false;
};

// Gives the evaluations after a step, in order of step and request.
class EvaluationReader {
 public:
  EvaluationReader(const Timeline& timeline, uint64_t after_step)
      : timeline_(timeline), after_step_(after_step) {}

  // Gives nothing after the last.
  absl::StatusOr<std::optional<KeptEvaluation>> Next();

 private:
  absl::Status Advance();
  void Keep(const PendingStep& step, Timestamp time);
  void SettleAll();

  const Timeline& timeline_;
  const uint64_t after_step_;
  std::unique_ptr<Cursor> cursor_;  // It is null before the first call.
  // A trial may be accepted some steps after it was evaluated, so the latest ones wait here. The
  // first `settled_` of them are final.
  std::deque<KeptEvaluation> waiting_;
  size_t settled_ = 0;
  size_t waiting_bytes_ = 0;
};

}  // namespace gradus::session
