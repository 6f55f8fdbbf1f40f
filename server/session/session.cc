#include "gradus/server/session/session.h"

#include <absl/cleanup/cleanup.h>
#include <spdlog/spdlog.h>

#include "gradus/core/elementwise/rows.h"

namespace gradus::session {
namespace {

v1::Session DescriptionOf(const SessionState& state) {
  v1::Session described;
  state.Describe(described);
  return described;
}

}  // namespace

async::Task<absl::Status> Session::Create(
    const std::string& request_id, size_t bytes,
    absl::FunctionRef<absl::StatusOr<SessionState>()> make,
    absl::FunctionRef<absl::Status(const SessionState&)> accept) {
  const Turn turn = co_await queue_.Enter();
  absl::Status status = co_await cache_.Open("");
  if (absl::IsNotFound(status)) {
    absl::Cleanup release_memory = [this] { cache_.Unload(); };
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Reserve(bytes));
    co_await cache_.store().scheduler().IoFor(bytes);
    GRADUS_CO_ASSIGN_OR_RETURN(SessionState state, make());
    Draft draft(cache_);
    GRADUS_CO_RETURN_IF_ERROR(draft.Create(std::move(state), request_id));
    status = co_await CommitAndNotify(draft);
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
  co_return accept(cache_.state());
}

async::Task<absl::StatusOr<StepResult>> Session::Step(std::string_view uid,
                                                      Contribution contribution,
                                                      std::stop_token stop) {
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
    auto attempt = cache_.state().policy().has_rounds() ? StepInRound(turn, contribution, stop)
                                                        : StepAlone(contribution);
    absl::StatusOr<StepResult> result = co_await attempt;
    if (!core::HasReason(result.status(), store::kHeadMoved) || race == kMostRaces)
      co_return result;
  }
}

async::Task<absl::StatusOr<StepResult>> Session::StepAlone(Contribution& contribution) {
  co_await ComputeIfLarge(contribution);
  Draft draft(cache_);
  GRADUS_CO_ASSIGN_OR_RETURN(const bool is_new, PrepareStep(contribution, draft));
  if (is_new) {
    GRADUS_CO_RETURN_IF_ERROR(co_await CommitAndNotify(draft));
  }
  co_return ResultFor(cache_.state(), contribution, /*replayed=*/!is_new);
}

async::Task<absl::StatusOr<StepResult>> Session::StepInRound(Turn& turn, Contribution& contribution,
                                                             std::stop_token stop) {
  co_await ComputeIfLarge(contribution);
  GRADUS_CO_ASSIGN_OR_RETURN(const std::optional<Receipt> is_new,
                             cache_.state().CheckContribution(contribution));
  if (!is_new) co_return ResultFor(cache_.state(), contribution, /*replayed=*/true);
  const Receipt receipt = *is_new;
  const std::string uid = cache_.state().uid();
  round_.DropIfOutdated(cache_.state());
  const bool repeated = round_.Has(receipt.worker);
  GRADUS_CO_RETURN_IF_ERROR(co_await JoinRound(contribution, receipt));
  const Round::Time arrival = async::Clock::now();

  // The turn is given up while waiting, so nothing about the state is carried from one pass to the
  // next.
  while (cache_.state().next_step() == contribution.step) {
    round_.DropIfOutdated(cache_.state());
    if (!round_.Has(receipt.worker)) {
      GRADUS_CO_RETURN_IF_ERROR(co_await JoinRound(contribution, receipt));
    }
    const Workers workers = cache_.state().policy().workers.value_or(Workers());
    const Round::Time now = async::Clock::now();
    if (round_.IsComplete(workers, now)) {
      co_await cache_.store().scheduler().ComputeIfLarge(4 * round_.bytes());
      absl::StatusOr<PendingStep> pending = round_.PrepareStep(cache_.state());
      if (!pending.ok()) {
        round_.Leave(receipt.worker);
        round_memory_.Set(round_.bytes());
        co_return pending.status();
      }
      Draft draft(cache_);
      draft.Add(*std::move(pending));
      GRADUS_CO_RETURN_IF_ERROR(co_await CommitAndNotify(draft));
      break;
    }
    const Round::Time deadline = round_.DeadlineFor(workers, arrival);
    if (now >= deadline) co_return round_.NoQuorum(workers);
    if (stop.stop_requested())
      co_return absl::CancelledError("the worker went away; its contribution is kept");
    co_await Wait(turn, deadline, stop);
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
  }
  // Another server may have closed the round, without this worker.
  DropOutdatedRound();
  if (!cache_.state().retry_window().Has(receipt))
    co_return cache_.state().CheckContribution(contribution).status();
  co_return ResultFor(cache_.state(), contribution, repeated);
}

async::Task<absl::Status> Session::JoinRound(const Contribution& contribution,
                                             const Receipt& receipt) {
  const absl::Cleanup account = [this] { round_memory_.Set(round_.bytes()); };
  if (!round_.Has(receipt.worker)) {
    const size_t bytes = round_.bytes() + Round::BytesOf(contribution.evaluation);
    // The session itself is not evicted to make room, since it has the turn.
    GRADUS_CO_RETURN_IF_ERROR(co_await round_memory_.ReserveOrEvict(bytes));
  }
  co_await ComputeIfLarge(contribution);
  co_return round_.Join(cache_.state(), contribution, receipt, async::Clock::now());
}

async::ThreadPool::Hop Session::ComputeIfLarge(const Contribution& contribution) const {
  // A sparse step passes over only its rows, unless a reader shares the tables and they must be
  // copied.
  constexpr size_t kPassesOverRows = 8;
  const bool only_rows =
      contribution.evaluation.rows && !core::SharesTables(cache_.state().run().state());
  return cache_.store().scheduler().ComputeIfLarge(
      only_rows ? kPassesOverRows * contribution.evaluation.gradient.bytes().size()
                : cache_.state().run().peak_bytes());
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
  const core::Run& run = state.run();
  StepResult result{run.Ask(), run.progress(), replayed};
  if (const auto& rows = contribution.reply_rows()) {
    for (core::Request& request : result.next.requests)
      request.point = core::Gather(request.point, *rows, run.spec().row_size);
  }
  return result;
}

async::Task<absl::StatusOr<v1::Session>> Session::Update(std::string_view uid, Edit edit) {
  const Turn turn = co_await queue_.Enter();
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
  co_await cache_.store().scheduler().ComputeIfLarge(cache_.state().run().peak_bytes());
  GRADUS_CO_ASSIGN_OR_RETURN(const Settings settings, edit(cache_.state().settings()));
  GRADUS_CO_ASSIGN_OR_RETURN(Pending pending, cache_.state().PrepareUpdate(settings));
  const absl::Cleanup account = [this] { cache_.CountMemory(); };
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Reserve(cache_.state().FootprintAfter(pending)));
  Draft draft(cache_);
  draft.Add(std::move(pending));
  GRADUS_CO_RETURN_IF_ERROR(co_await CommitAndNotify(draft));
  co_return DescriptionOf(cache_.state());
}

async::Task<absl::Status> Session::CommitAndNotify(Draft& draft) {
  const std::span drafts(&draft, 1);
  GRADUS_CO_RETURN_IF_ERROR(co_await Commit(drafts));
  OnChanged();
  if (residence() == Residence::kDurable) co_await cache_.SnapshotIfDue();
  co_return absl::OkStatus();
}

void Session::OnChanged() {
  DropOutdatedRound();
  changed_.Notify();
}

void Session::DropOutdatedRound() {
  if (residence() == Residence::kAbsent) {
    round_.Clear();
  } else if (!round_.empty()) {
    round_.DropIfOutdated(cache_.state());
  }
  round_memory_.Set(round_.bytes());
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
  co_return View(std::move(turn), cache_.state());
}

async::Task<absl::StatusOr<SessionState>> Session::Copy() {
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(""));
  co_return *state;
}

async::Task<absl::StatusOr<v1::Session>> Session::Describe() {
  GRADUS_CO_ASSIGN_OR_RETURN(const View state, co_await Read(""));
  co_return DescriptionOf(*state);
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
  if (!turn || residence() != Residence::kDurable || !round_.empty()) return false;
  cache_.Unload();
  return true;
}

}  // namespace gradus::session
