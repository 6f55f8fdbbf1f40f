// A session's steps: alone, in a round of workers, and in a batch. The order is always validate,
// compute, store, apply, reply.

#include <absl/cleanup/cleanup.h>

#include <set>

#include "gradus/core/elementwise/rows.h"
#include "gradus/server/session/session.h"

namespace gradus::session {
namespace {

bool HeadMoved(const absl::Status& status) {
  return absl::IsUnavailable(status) && core::ReasonName(status) == store::kHeadMoved.name;
}

}  // namespace

absl::StatusOr<StepResult> Session::Step(std::string_view uid, Contribution contribution,
                                         absl::FunctionRef<bool()> cancelled) {
  constexpr int kMostRaces = 8;
  Lock lock(mutex_);
  // Where other servers share the store, our copy may be behind. A commit proves that it was not,
  // so that case needs no look beforehand; any other answer is given only from a checked copy.
  if (replica_.store().shared() && replica_.Open(uid, /*on_trust=*/true).ok() &&
      !replica_.ledger().policy().has_rounds()) {
    absl::StatusOr<StepResult> result = TryStep(contribution, nullptr);
    if (result.ok() ? !result->replayed
                    : core::ReasonName(result.status()) == store::kStoreFailed.name)
      return result;
  }
  for (int race = 1;; ++race) {
    GRADUS_RETURN_IF_ERROR(replica_.Open(uid));
    absl::StatusOr<StepResult> result = replica_.ledger().policy().has_rounds()
                                            ? AwaitRound(lock, contribution, cancelled)
                                            : TryStep(contribution, nullptr);
    if (!HeadMoved(result.status()) || race == kMostRaces) return result;
  }
}

absl::StatusOr<StepResult> Session::TryStep(Contribution& contribution,
                                            std::vector<store::Commit>* batch) {
  const Ledger& ledger = replica_.ledger();
  GRADUS_ASSIGN_OR_RETURN(const std::optional<Receipt> receipt, ledger.Admit(contribution));
  if (!receipt) return ResultFor(contribution, /*replayed=*/true);
  GRADUS_ASSIGN_OR_RETURN(PendingStep pending,
                          ledger.PrepareStep(contribution.evaluation, {*receipt}));
  if (batch != nullptr) {
    replica_.Stage(std::move(pending), *batch);
  } else {
    GRADUS_RETURN_IF_ERROR(Commit(std::move(pending)));
  }
  return ResultFor(contribution, /*replayed=*/false);
}

absl::StatusOr<StepResult> Session::AwaitRound(Lock& lock, Contribution& contribution,
                                               absl::FunctionRef<bool()> cancelled) {
  GRADUS_ASSIGN_OR_RETURN(const std::optional<Receipt> receipt,
                          replica_.ledger().Admit(contribution));
  if (!receipt) return ResultFor(contribution, /*replayed=*/true);
  round_.Follow(replica_.ledger());
  const bool repeated = round_.Has(receipt->worker);
  GRADUS_RETURN_IF_ERROR(round_.Join(replica_.ledger(), contribution, *receipt));
  const std::string uid = replica_.ledger().uid();
  const Round::Clock::time_point arrived = Round::Clock::now();

  // The lock is let go while waiting, so nothing about the ledger is carried from turn to turn.
  while (replica_.ledger().next_step() == contribution.step) {
    const Workers workers = replica_.ledger().policy().workers.value_or(Workers());
    if (round_.Ready(workers)) {
      absl::StatusOr<PendingStep> pending = round_.Prepare(replica_.ledger());
      if (!pending.ok()) round_.Leave(receipt->worker);
      GRADUS_RETURN_IF_ERROR(pending.status());
      GRADUS_RETURN_IF_ERROR(Commit(*std::move(pending)));
      break;
    }
    // One who comes after the round's time-out waits for as long again.
    const auto deadline = arrived < round_.Deadline(workers)
                              ? round_.Deadline(workers)
                              : arrived + std::chrono::microseconds(workers.timeout);
    if (Round::Clock::now() >= deadline && !round_.Ready(workers))
      return round_.NameTheMissing(workers);
    if (cancelled()) return absl::CancelledError("the worker went away; its contribution is kept");
    changed_.wait_until(lock, std::min(deadline, Round::Clock::now() + kBetweenLooks));
    GRADUS_RETURN_IF_ERROR(replica_.Open(uid));
    round_.Follow(replica_.ledger());
    if (replica_.ledger().next_step() == contribution.step && !round_.Has(receipt->worker)) {
      GRADUS_RETURN_IF_ERROR(round_.Join(replica_.ledger(), contribution, *receipt));
    }
  }
  // Another server may have closed the round, without this worker.
  if (!replica_.ledger().receipts().Has(*receipt))
    return replica_.ledger().Admit(contribution).status();
  return ResultFor(contribution, repeated);
}

std::vector<absl::StatusOr<StepResult>> Session::StepAll(std::span<BatchItem> items) {
  std::set<Session*> sessions;  // Every batch locks in this order, so none can deadlock.
  for (const BatchItem& item : items) sessions.insert(item.session);
  std::vector<Lock> locks;
  locks.reserve(sessions.size());
  for (Session* session : sessions) locks.emplace_back(session->mutex_);

  std::vector<absl::StatusOr<StepResult>> results;
  std::vector<store::Commit> commits;
  std::set<Session*> staged;  // Ahead of the store, until the commit.
  absl::Status stored = absl::UnknownError("");
  // However this ends, by a failed allocation too, nothing that is not stored stays in memory.
  const absl::Cleanup settle = [&] {
    for (Session* session : sessions) {
      session->replica_.Settle(stored.ok() || !staged.contains(session));
      session->changed_.notify_all();
    }
  };
  for (auto& [session, uid, contribution] : items) {
    const bool first = staged.insert(session).second;
    const absl::Status opened = session->replica_.Open(uid, /*on_trust=*/!first);
    const size_t before = commits.size();
    results.push_back(opened.ok() ? session->TryStep(contribution, &commits) : opened);
    if (first && commits.size() == before) staged.erase(session);
  }

  stored = commits.empty() ? absl::OkStatus() : items[0].session->replica_.store().Append(commits);
  for (size_t i = 0; i < items.size() && !stored.ok(); ++i) {
    if (staged.contains(items[i].session)) results[i] = stored;
  }
  for (Session* session : staged) {
    if (stored.ok()) session->replica_.SnapshotIfDue();
  }
  return results;
}

StepResult Session::ResultFor(const Contribution& contribution, bool replayed) const {
  const core::Run& run = replica_.ledger().run();
  StepResult result{run.Ask(), run.progress(), replayed};
  if (const auto& rows = contribution.reply_rows())
    result.next.point = core::Gather(result.next.point, *rows, run.spec().row_size);
  return result;
}

}  // namespace gradus::session
