#include "gradus/server/session/past/timeline.h"

#include <algorithm>
#include <ranges>

#include "gradus/core/elementwise/rows.h"
#include "gradus/core/fit/levenberg_marquardt.h"

namespace gradus::session {
namespace {

// No line search lasts for so many steps. Past either limit, a trial is shown as it stands.
constexpr uint64_t kMostWaitingSteps = 100;
constexpr size_t kMostWaitingBytes = size_t{64} << 20;

uint64_t StepsOf(const SessionState& state) { return state.run().progress().steps; }

}  // namespace

absl::StatusOr<Cursor> Cursor::Before(const Timeline& timeline, uint64_t step) {
  const uint64_t mark = timeline.now.past().MarkFor(step).revision;
  GRADUS_ASSIGN_OR_RETURN(const uint64_t snapshot, timeline.records->SnapshotFor(mark));
  SessionLog log;
  GRADUS_ASSIGN_OR_RETURN(SessionState state, log.ReadSnapshot(*timeline.records, snapshot));
  // Every jump ends in a snapshot, so there is none on the way to the mark.
  while (state.revision() < mark) GRADUS_RETURN_IF_ERROR(log.ReplayNext(*timeline.records, state));
  GRADUS_RETURN_IF_ERROR(state.CheckIsEarlier(timeline.now, mark));
  return Cursor(timeline, std::move(log), std::move(state));
}

absl::Status Cursor::Advance(SessionLog::Visitor visit) {
  const std::vector<Past::Jump>& jumps = timeline_->now.past().jumps();
  const auto jump = std::ranges::lower_bound(jumps, state_.revision(), {}, &Past::Jump::from);
  if (jump == jumps.end() || jump->from != state_.revision())
    return log_.ReplayNext(*timeline_->records, state_, visit);
  GRADUS_ASSIGN_OR_RETURN(state_, log_.ReadSnapshot(*timeline_->records, jump->to));
  return state_.CheckIsEarlier(timeline_->now, jump->to);
}

absl::StatusOr<SessionState> StateAtStep(const Timeline& timeline, uint64_t step) {
  const SessionState& now = timeline.now;
  if (step > StepsOf(now)) {
    return core::Error(core::kBadRequest, "step {} has not been made; the session has had {}", step,
                       StepsOf(now));
  }
  if (step < now.earliest_step()) {
    return core::Error(
        kNotKept,
        "step {} is no longer kept; the earliest that is kept is step {} (keep_bytes is {})", step,
        now.earliest_step(), now.keep_bytes());
  }
  SessionState then = now;
  if (!now.past().empty()) {
    GRADUS_ASSIGN_OR_RETURN(Cursor cursor, Cursor::Before(timeline, step));
    bool is_past_it = false;
    while (!is_past_it) {
      const bool is_there = StepsOf(cursor.state()) >= step;
      if (is_there) then = cursor.state();
      if (cursor.at_end()) break;
      GRADUS_RETURN_IF_ERROR(
          cursor.Advance([&](const PendingStep&, Timestamp) { is_past_it = is_there; }));
      is_past_it = is_past_it || StepsOf(cursor.state()) > step;
    }
  }
  if (StepsOf(then) != step) return core::Damaged("its record skips that step");
  then.BecomeBranchOf(now);
  return then;
}

absl::StatusOr<std::optional<KeptEvaluation>> EvaluationReader::Next() {
  if (timeline_.now.past().empty()) return std::nullopt;
  if (!cursor_) {
    GRADUS_ASSIGN_OR_RETURN(Cursor cursor, Cursor::Before(timeline_, after_step_));
    cursor_ = std::make_unique<Cursor>(std::move(cursor));
  }
  while (settled_ == 0 && !cursor_->at_end()) GRADUS_RETURN_IF_ERROR(Advance());
  if (settled_ == 0) SettleAll();
  if (settled_ == 0) return std::nullopt;
  KeptEvaluation next = std::move(waiting_.front());
  waiting_.pop_front();
  --settled_;
  return next;
}

absl::Status EvaluationReader::Advance() {
  const SessionState& state = cursor_->state();
  const uint64_t steps = StepsOf(state);
  GRADUS_RETURN_IF_ERROR(
      cursor_->Advance([&](const PendingStep& step, Timestamp time) { Keep(step, time); }));
  if (StepsOf(state) == steps || waiting_.empty()) return absl::OkStatus();

  // Nothing before an accepted evaluation can be accepted after it.
  bool has_moved = state.run().info().capabilities.element_wise;
  const core::Vector solution = has_moved ? core::Vector() : state.run().Solution();
  for (KeptEvaluation& kept : waiting_ | std::views::reverse) {
    if (has_moved) break;
    has_moved = kept.request.want != core::Want::kProduct && !kept.evaluation.failed &&
                !kept.request.nudge && kept.request.point == solution;
    kept.accepted = has_moved;
  }
  if (has_moved || waiting_bytes_ > kMostWaitingBytes ||
      StepsOf(state) - waiting_.front().step > kMostWaitingSteps)
    SettleAll();
  return absl::OkStatus();
}

void EvaluationReader::Keep(const PendingStep& step, Timestamp time) {
  const SessionState& state = cursor_->state();
  const core::Run& run = state.run();
  const core::Evaluation& evaluation = step.evaluation;
  const core::Request* request = run.FindRequest(evaluation.request);
  if (state.next_step() <= after_step_ || request == nullptr ||
      !run.CheckLength(run.state(), request->want, evaluation).ok())
    return;
  KeptEvaluation& kept =
      waiting_.emplace_back(KeptEvaluation{state.next_step(), *request, evaluation, time});
  kept.accepted = run.info().capabilities.element_wise && request->id == 0 && !request->nudge;
  if (evaluation.rows)
    kept.request.point = core::Gather(request->point, *evaluation.rows, run.spec().row_size);
  if (state.policy().asynchronous() != nullptr) kept.request.point = {};
  if (request->want == core::Want::kResiduals && !evaluation.failed)
    kept.evaluation.value = core::CostOf(
        run.spec(),
        core::WithoutMissing(run.spec().fit, evaluation.gradient.As(run.spec().data_type)));
  waiting_bytes_ +=
      evaluation.gradient.bytes().size() + (request->nudge ? 0 : request->point.bytes().size());
}

void EvaluationReader::SettleAll() {
  std::ranges::sort(waiting_, {}, [](const KeptEvaluation& kept) {
    return std::pair(kept.step, kept.request.id);
  });
  settled_ = waiting_.size();
  waiting_bytes_ = 0;
}

}  // namespace gradus::session
