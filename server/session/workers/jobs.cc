// The part of Session that hands out the requests of its query as jobs, and takes their reports.

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "gradus/server/session/session.h"

namespace gradus::session {
namespace {

// Each lost race means that another server has made progress, so many may be allowed.
constexpr int kMostJobRaces = 100;

absl::Status CheckTakesJobs(const SessionState& state) {
  if (!state.policy().workers && state.run().spec().row_size == 0) return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "a session with workers or rows has no jobs; use ask and tell");
}

Lease LeaseOn(const core::Requests& jobs, const std::string& id, Timestamp expires) {
  Lease lease{.id = id, .expires = expires};
  for (const core::Request& job : jobs) lease.jobs.push_back(job.id);
  return lease;
}

}  // namespace

async::Task<absl::Status> Session::CommitLease(const Lease& lease) {
  Draft draft(cache_);
  draft.Add(cache_.state().PrepareLease(lease));
  co_return co_await CommitAndNotify(draft);
}

async::Task<absl::StatusOr<Jobs>> Session::ClaimJobs(std::string uid, Claim claim,
                                                     std::stop_token stop) {
  Turn turn = co_await queue_.Enter();
  const Timestamp arrival = Now();
  while (!stop.stop_requested()) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
    const SessionState& state = cache_.state();
    GRADUS_CO_RETURN_IF_ERROR(CheckTakesJobs(state));
    uid = state.uid();
    Jobs jobs{.uid = uid, .progress = state.run().progress()};
    if (!jobs.progress.running()) co_return jobs;
    const core::Requests open = state.run().Ask().requests;
    // A lease that has jobs already is that of an earlier attempt, whose reply was lost.
    jobs.requests = state.leases().HeldBy(claim.lease_id, open);
    const Timestamp now = Now();
    if (jobs.requests.empty())
      jobs.requests = claim.ignores_leases ? open : state.leases().Free(open, now);
    if (jobs.requests.size() > claim.most) jobs.requests.resize(claim.most);
    if (claim.ignores_leases || (jobs.requests.empty() && !claim.waits)) co_return jobs;

    if (!jobs.requests.empty()) {
      const Lease lease = LeaseOn(jobs.requests, claim.lease_id, now + claim.lease.count());
      const absl::Status status = co_await CommitLease(lease);
      if (status.ok()) co_return jobs;
      if (!core::HasReason(status, store::kHeadMoved)) co_return status;
      continue;
    }
    // Another server's reports fire no signal here. Looking more rarely as the wait goes on costs a
    // small share of it.
    constexpr Timestamp kShortestPause = 5'000;
    Timestamp pause = state.leases().NextLapse(now).value_or(now) - now;
    if (cache_.store().shared())
      pause = std::min(pause, std::max(kShortestPause, (now - arrival) / 16));
    co_await Wait(turn, async::Clock::now() + std::chrono::microseconds(pause), stop);
  }
  co_return absl::CancelledError("the worker went away");
}

async::Task<absl::StatusOr<bool>> Session::RenewLease(std::string_view uid, const std::string& id,
                                                      std::chrono::microseconds length) {
  const Turn turn = co_await queue_.Enter();
  for (int race = 1;; ++race) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
    const SessionState& state = cache_.state();
    const core::Requests held = state.leases().HeldBy(id, state.run().Ask().requests);
    if (held.empty()) co_return false;
    Lease lease = LeaseOn(held, id, Now() + length.count());
    if (length.count() == 0) lease.jobs.clear();
    const absl::Status status = co_await CommitLease(lease);
    if (status.ok()) co_return true;
    if (!core::HasReason(status, store::kHeadMoved) || race == kMostJobRaces) co_return status;
  }
}

async::Task<absl::StatusOr<Reported>> Session::ReportJobs(std::string_view uid,
                                                          std::span<const JobReport> reports) {
  const Turn turn = co_await queue_.Enter();
  for (int race = 1;; ++race) {
    GRADUS_CO_RETURN_IF_ERROR(co_await cache_.Open(uid));
    GRADUS_CO_RETURN_IF_ERROR(CheckTakesJobs(cache_.state()));
    absl::StatusOr<Reported> result = co_await CommitReports(reports);
    if (!core::HasReason(result.status(), store::kHeadMoved) || race == kMostJobRaces)
      co_return result;
  }
}

async::Task<absl::StatusOr<Reported>> Session::CommitReports(std::span<const JobReport> reports) {
  const absl::Cleanup account = [this] { cache_.CountMemory(); };
  Draft draft(cache_);
  uint32_t counted = 0;
  for (const JobReport& report : reports) {
    draft.Fold();
    const SessionState& state = draft.base();
    GRADUS_CO_ASSIGN_OR_RETURN(const bool is_first, state.CheckReport(report));
    if (!is_first) continue;
    co_await cache_.store().scheduler().ComputeIfLarge(state.run().peak_bytes() * reports.size());
    GRADUS_CO_ASSIGN_OR_RETURN(PendingStep step, state.PrepareStep(report.evaluation, {}));
    step.is_job = true;
    Pending pending = std::move(step);
    // A fit learns from its first report how large its Jacobian will be.
    if (const size_t bytes = state.FootprintAfter(pending); bytes > state.footprint()) {
      const absl::Status reserved = co_await cache_.Reserve(bytes);
      if (core::HasReason(reserved, core::kOverLimit)) {
        co_return core::Error(
            core::kOverLimit,
            "the Jacobian of {} residuals and {} parameters cannot fit in memory: {}",
            report.evaluation.gradient.size(), state.run().dimension(), core::Message(reserved));
      }
      GRADUS_CO_RETURN_IF_ERROR(reserved);
    }
    draft.Add(std::move(pending));
    ++counted;
  }
  auto durable = counted > 0 ? CommitAndNotify(draft) : cache_.ConfirmDurable();
  GRADUS_CO_RETURN_IF_ERROR(co_await durable);
  co_return Reported{cache_.state().run().progress(), counted};
}

}  // namespace gradus::session
