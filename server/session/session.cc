#include "gradus/server/session/session.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "gradus/core/base/digest.h"

namespace gradus::session {
namespace {

v1::Session DescriptionOf(const SessionState& state) {
  v1::Session described;
  state.Describe(described);
  return described;
}

}  // namespace

absl::StatusOr<PendingUpdate> Edit::Prepare(const SessionState& state) const {
  GRADUS_ASSIGN_OR_RETURN(const Settings edited, settings(state.settings()));
  return state.PrepareUpdate(edited, objective_changed);
}

async::Task<absl::Status> Session::Create(
    const std::string& request_id, size_t bytes,
    absl::FunctionRef<absl::StatusOr<SessionState>()> make,
    absl::FunctionRef<absl::Status(const SessionState&)> accept, const PastWriter* past) {
  const Turn turn = co_await queue_.Enter();
  absl::Status status = co_await cache_.Open("");
  if (absl::IsNotFound(status)) {
    absl::Cleanup release_memory = [this] { cache_.Unload(); };
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Reserve(bytes));
    co_await cache_.store().scheduler().IoFor(bytes);
    GRADUS_CO_ASSIGN_OR_RETURN(SessionState state, make());
    Draft draft(cache_);
    GRADUS_CO_RETURN_IF_ERROR(draft.Create(std::move(state), request_id, past));
    status = co_await CommitAndNotify(draft);
    // A step waits for room, since it carries an evaluation. A session may simply be too large.
    if (store::IsDiskFull(status))
      co_return core::Error(core::kOverLimit, "the server's disk has no room for this session");
    if (!status.ok() && !absl::IsAlreadyExists(status)) co_return status;
    std::move(release_memory).Cancel();
    if (status.ok()) {
      spdlog::debug("created session {}", cache_.state().id());
      co_return status;
    }
    status = co_await cache_.Open("");  // Another server got there first.
  }
  GRADUS_CO_RETURN_IF_ERROR(status);
  co_await cache_.store().scheduler().ComputeIfLarge(bytes);
  GRADUS_CO_RETURN_IF_ERROR(accept(cache_.state()));
  co_return co_await cache_.ConfirmDurable();
}

async::Task<absl::StatusOr<StepResult>> Session::Step(std::string_view uid,
                                                      Contribution contribution,
                                                      std::stop_token stop,
                                                      MemoryBudget::Share* upload) {
  constexpr int kMostRaces = 8;
  Turn turn = co_await queue_.Enter();
  // Where other servers share the store, the cached copy may be behind. A commit proves that it was
  // not, so that case needs no look at the head. Any other answer is given only from a checked
  // copy.
  if (cache_.store().shared()) {
    const absl::Status opened = co_await cache_.Open(uid, /*skip_head_check=*/true);
    if (opened.ok() && !cache_.state().policy().has_rounds()) {
      absl::StatusOr<StepResult> result = co_await StepAlone(contribution);
      if (result.ok() ? !result->replayed : core::HasReason(result.status(), store::kStoreFailed))
        co_return result;
    }
  }
  for (int race = 1;; ++race) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
    if (cache_.state().policy().has_rounds())
      co_return co_await StepInRound(turn, contribution, stop, upload);
    absl::StatusOr<StepResult> result = co_await StepAlone(contribution);
    if (!core::HasReason(result.status(), store::kHeadMoved) || race == kMostRaces)
      co_return result;
  }
}

async::Task<absl::StatusOr<StepResult>> Session::StepAlone(Contribution& contribution) {
  co_await cache_.ComputeIfLarge(contribution.evaluation);
  Draft draft(cache_);
  GRADUS_CO_ASSIGN_OR_RETURN(const bool is_new, PrepareStep(contribution, draft));
  auto durable = is_new ? CommitAndNotify(draft) : cache_.ConfirmDurable();
  GRADUS_CO_RETURN_IF_ERROR(co_await durable);
  co_return ResultFor(cache_.state(), contribution, /*replayed=*/!is_new);
}

absl::StatusOr<bool> Session::PrepareStep(Contribution& contribution, Draft& draft) {
  GRADUS_ASSIGN_OR_RETURN(const std::optional<Receipt> receipt,
                          draft.base().CheckContribution(contribution));
  if (!receipt) return false;
  absl::StatusOr<PendingStep> pending =
      draft.base().PrepareStep(contribution.evaluation, {*receipt});
  if (!pending.ok()) return pending.status();
  draft.Add(*std::move(pending));
  return true;
}

StepResult Session::ResultFor(const SessionState& state, const Contribution& contribution,
                              bool replayed) {
  const core::Request& request = state.run().state().requests.front();
  return {state.Show(request.point, contribution.reply_rows(), /*is_query=*/true), request.want,
          state.run().progress(), replayed};
}

async::Task<absl::StatusOr<v1::Session>> Session::Update(std::string_view uid, Edit edit,
                                                         bool is_resume) {
  const Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
  co_await cache_.store().scheduler().ComputeIfLarge(cache_.state().run().peak_bytes());
  GRADUS_CO_ASSIGN_OR_RETURN(PendingUpdate update, edit.Prepare(cache_.state()));
  if (is_resume) update.resumed_with = update.run.spec().stop;
  Pending pending = std::move(update);
  const absl::Cleanup account = [this] { cache_.CountMemory(); };
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Reserve(cache_.state().FootprintAfter(pending)));
  const bool keeps_less = cache_.state().KeepBytesAfter(pending) < cache_.state().past().size();
  Draft draft(cache_);
  draft.Add(std::move(pending));
  GRADUS_CO_RETURN_IF_ERROR(co_await CommitAndNotify(draft));
  if (keeps_less) co_await cache_.SnapshotIfDue(/*at_once=*/true);
  co_return DescriptionOf(cache_.state());
}

async::Task<absl::StatusOr<v1::Session>> Session::Rewind(std::string_view uid, uint64_t step,
                                                         const std::string& request_id) {
  const Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(""));
  // The new uid comes from the request id, so that a retry finds its own work.
  const std::string branch =
      fmt::format("{}.{:016x}", cache_.state().store_uid(),
                  core::Digest(request_id.empty() ? NewUid() : request_id, step));
  if (cache_.state().uid() == branch) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.ConfirmDurable());
    co_return DescriptionOf(cache_.state());
  }
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
  const size_t footprint = cache_.state().footprint();
  const absl::Cleanup account = [this] { cache_.CountMemory(); };
  GRADUS_CO_RETURN_IF_ERROR(
      co_await cache_.Reserve(std::min(2 * footprint, cache_.memory_limit())));
  co_await cache_.store().scheduler().IoFor(footprint);
  GRADUS_CO_ASSIGN_OR_RETURN(SessionState then,
                             StateAtStep({cache_.state(), cache_.records()}, step));
  Draft draft(cache_);
  draft.Rewind(std::move(then), branch);
  GRADUS_CO_RETURN_IF_ERROR(co_await Commit({&draft, 1}));
  OnChanged();
  co_return DescriptionOf(cache_.state());
}

async::Task<absl::Status> Session::CommitAndNotify(Draft& draft) {
  const std::span drafts(&draft, 1);
  GRADUS_CO_RETURN_IF_ERROR(co_await Commit(drafts));
  OnChanged();
  if (cache_.is_logged()) co_await cache_.SnapshotIfDue();
  co_return absl::OkStatus();
}

void Session::OnChanged() {
  round_.DropIfOutdated();
  changed_.Notify();
}

async::Task<absl::Status> Session::Delete(const std::string& uid) {
  const Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Delete(uid));
  OnChanged();
  co_return absl::OkStatus();
}

async::Task<absl::StatusOr<Session::View>> Session::Read(std::string_view uid) {
  Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
  // The workers of a round that is due may all have left. If it cannot be closed now, the session
  // can still be read as it is.
  if (cache_.state().policy().has_rounds() && waiting_workers_ == 0) {
    const Workers workers = cache_.state().policy().workers.value_or(Workers());
    absl::Status status = co_await round_.Refresh(workers.quorum());
    if (status.ok() && round_->IsComplete(workers, Now()))
      status = co_await CloseRound(std::nullopt);
    round_.DropIfOutdated();
    if (!status.ok()) {
      GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
    }
  }
  co_return View(std::move(turn), cache_.state());
}

async::Task<absl::StatusOr<Session::View>> Session::ReadShape(std::string_view uid) {
  Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid, /*skip_head_check=*/!uid.empty()));
  co_return View(std::move(turn), cache_.state());
}

async::Task<absl::StatusOr<SessionState>> Session::Copy(std::string_view uid) {
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(uid));
  co_return *state;
}

async::Task<absl::StatusOr<v1::Session>> Session::Describe(std::string_view uid) {
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(uid));
  co_return DescriptionOf(*state);
}

async::Task<absl::StatusOr<Timeline>> Session::ReadTimeline(std::string_view uid) {
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(uid));
  co_return Timeline{*state, cache_.records()};
}

async::Task<absl::Status> Session::ExplainLoss(const Timeline& timeline, absl::Status outcome) {
  if (!absl::IsDataLoss(outcome)) co_return outcome;
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(timeline.now.uid()));
  if (state->earliest_step() != timeline.now.earliest_step() || state->past().empty())
    co_return core::Error(store::kHeadMoved,
                          "the oldest steps were dropped while they were read; try again");
  co_return core::Error(core::kDamaged,
                        "the session's record is damaged: {}. The session itself is whole, and "
                        "setting keep_bytes to 0 drops the record",
                        core::Message(outcome));
}

async::Task<absl::Status> Session::AwaitChange(std::string_view uid, uint64_t revision,
                                               std::stop_token stop) {
  Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid, /*skip_head_check=*/true));
  if (cache_.state().revision() == revision) co_await Wait(turn, std::nullopt, stop);
  co_return absl::OkStatus();
}

async::Task<> Session::Wait(Turn& turn, std::optional<async::Clock::time_point> deadline,
                            std::stop_token stop) {
  const auto wake_within = [&](std::chrono::microseconds period) {
    const async::Clock::time_point latest = async::Clock::now() + period;
    deadline = std::min(deadline.value_or(latest), latest);
  };
  // Another server's commit fires no signal here.
  if (cache_.store().shared()) wake_within(std::chrono::milliseconds(200));
  // Waiting counts as use, so the waiter must come back before the session expires.
  if (const auto& ttl = cache_.state().policy().ttl)
    wake_within(std::max<std::chrono::microseconds>(*ttl / 2, std::chrono::milliseconds(10)));

  async::Wakeup wakeup(changed_, deadline, stop);
  turn.reset();
  co_await wakeup;
  turn = co_await queue_.Enter();
}

async::Task<std::optional<v1::Session>> Session::DescribeIfEphemeral() {
  const Turn turn = co_await queue_.Enter();
  if (residence() != Residence::kEphemeral) co_return std::nullopt;
  co_return DescriptionOf(cache_.state());
}

async::Task<absl::Status> Session::DeleteIfExpired(Timestamp now) {
  const Turn turn = queue_.TryEnter();
  if (!turn) co_return absl::OkStatus();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.DeleteIfExpired(now));
  if (residence() == Residence::kAbsent) OnChanged();
  co_return absl::OkStatus();
}

bool Session::UnloadIfIdle() {
  const Turn turn = queue_.TryEnter();
  if (!turn || residence() != Residence::kDurable || waiting_workers_ > 0) return false;
  round_.Unload();
  cache_.Unload();
  return true;
}

}  // namespace gradus::session
