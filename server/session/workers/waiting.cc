// The part of Session that takes a worker through a round.

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "gradus/server/session/session.h"

namespace gradus::session {
namespace {

// Where servers share the store, a round may be split between them. A worker who has waited for
// this many microseconds therefore leaves its contribution there, and looks for the others'.
constexpr Timestamp kWaitBeforeSharing = 20'000;

}  // namespace

async::Task<absl::StatusOr<StepResult>> Session::StepInRound(Turn& turn, Contribution& contribution,
                                                             std::stop_token stop,
                                                             MemoryBudget::Share* upload) {
  co_await cache_.ComputeIfLarge(contribution.evaluation);
  GRADUS_CO_ASSIGN_OR_RETURN(const std::optional<Receipt> receipt,
                             cache_.state().CheckContribution(contribution));
  bool repeated = true;
  if (receipt) {
    ++waiting_workers_;
    const absl::Cleanup leave = [this] {
      if (--waiting_workers_ == 0) round_.DropIfOutdated();
    };
    GRADUS_CO_RETURN_IF_ERROR(co_await round_.Refresh());
    repeated = round_->Has(receipt->worker);
    GRADUS_CO_RETURN_IF_ERROR(co_await round_.Join(contribution, *receipt));
    contribution.evaluation.gradient = {};
    if (upload != nullptr) upload->Set(0);
    GRADUS_CO_ASSIGN_OR_RETURN(
        const bool closed, co_await AwaitRound(turn, *receipt, contribution.waits_for_round, stop));
    if (!closed) {
      StepResult result = ResultFor(cache_.state(), contribution, repeated);
      result.round_open = true;
      co_return result;
    }
    // Another server may have closed the round without this worker.
    if (!cache_.state().retry_window().Has(*receipt))
      co_return cache_.state().CheckContribution(contribution).status();
  }
  GRADUS_CO_RETURN_IF_ERROR(co_await cache_.ConfirmDurable());
  co_return ResultFor(cache_.state(), contribution, repeated);
}

// The turn is given up while waiting, so nothing about the state is carried from one pass to the
// next.
async::Task<absl::StatusOr<bool>> Session::AwaitRound(Turn& turn, const Receipt& receipt,
                                                      bool waits, std::stop_token stop) {
  const std::string uid = cache_.state().uid();
  const bool shared = cache_.store().shared();
  const Timestamp arrival = Now();
  while (cache_.state().next_step() == receipt.step) {
    if (!round_->Has(receipt.worker))
      co_return core::Error(kBusy, "the round has had to drop this contribution; send it again");
    const Workers workers = cache_.state().policy().workers.value_or(Workers());
    const Timestamp now = Now();
    const Timestamp deadline = round_->DeadlineFor(workers, arrival);
    const bool leaving = !waits || now >= deadline || stop.stop_requested();
    absl::Status status;
    bool must_refresh = true;
    if (round_->IsComplete(workers, now)) {
      status = co_await CloseRound(receipt.worker);
      if (status.ok()) break;
    } else if (!round_.IsKept(receipt.worker) &&
               (leaving || (shared && now - arrival >= kWaitBeforeSharing))) {
      status = co_await round_.Keep(receipt.worker);
    } else if (leaving) {
      if (!waits) co_return false;
      if (now >= deadline) co_return round_->NoQuorum(workers);
      co_return absl::CancelledError("the worker went away; its contribution is kept");
    } else {
      const Timestamp next_look =
          shared ? now + std::max(kWaitBeforeSharing, (now - arrival) / 4) : deadline;
      const std::chrono::microseconds pause(std::min(deadline, next_look) - now);
      co_await Wait(turn, async::Clock::now() + pause, stop);
      // One look at the store serves all who are waiting here.
      must_refresh = std::abs(Now() - round_refreshed_) >= kWaitBeforeSharing / 2;
    }
    if (!status.ok() && !core::HasReason(status, store::kHeadMoved)) co_return status;
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid, /*skip_head_check=*/!must_refresh));
    if (must_refresh) {
      GRADUS_CO_RETURN_IF_ERROR(co_await round_.Refresh());
      round_refreshed_ = Now();
      // The contributions are gone from the store if another server has closed the round meanwhile.
      if (!round_->Has(receipt.worker)) {
        GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
      }
    }
  }
  co_return true;
}

async::Task<absl::Status> Session::CloseRound(std::optional<uint32_t> culprit) {
  co_await cache_.store().scheduler().ComputeIfLarge(4 * round_->bytes());
  absl::StatusOr<PendingStep> pending = round_->PrepareStep(cache_.state());
  if (!pending.ok()) {
    if (culprit) {
      GRADUS_CO_RETURN_IF_ERROR(co_await round_.Leave(*culprit));
    }
    co_return pending.status();
  }
  Draft draft(cache_);
  draft.Add(*std::move(pending));
  GRADUS_CO_RETURN_IF_ERROR(co_await CommitAndNotify(draft));
  co_await round_.OnClosed();
  co_return absl::OkStatus();
}

}  // namespace gradus::session
