#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <stop_token>
#include <vector>

#include "gradus/server/async/waiting.h"
#include "gradus/server/session/persistence/draft.h"
#include "gradus/server/session/workers/stored_round.h"

namespace gradus::session {

struct StepResult {
  // These two are of the pending query, and mean nothing once the session has stopped.
  ShownPoint next;
  core::Want want = core::Want::kGradient;
  core::Progress progress;
  bool replayed = false;
  bool round_open = false;
};

// What a worker asks for. job.proto describes each member.
struct Claim {
  std::string lease_id;
  std::chrono::microseconds lease{};
  size_t most = 1;
  bool waits = false;
  bool ignores_leases = false;
};

// Requests of the pending query, which is that of the step after the progress.
struct Jobs {
  std::string uid;
  core::Progress progress;
  core::Requests requests;
};

struct Reported {
  core::Progress progress;
  uint32_t counted = 0;
};

// What an update or a fork asks for.
struct Edit {
  // It takes the settings in force, and gives the new ones.
  absl::FunctionRef<absl::StatusOr<Settings>(const Settings&)> settings;
  bool objective_changed = false;

  absl::StatusOr<PendingUpdate> Prepare(const SessionState& state) const;
};

// The place of one name, whether or not a session exists there now. Each call is a command in its
// queue, which puts the calls on that name in order and holds up no others.
//
// Wherever a call takes a `uid`, an empty one matches any session.
class Session {
 public:
  // The session's state, which stays as it is while this lives. Other commands wait meanwhile, so
  // drop it before waiting for a client. Copies of the state or of its vectors may outlive it.
  class View {
   public:
    View(async::CommandQueue::Turn turn, const SessionState& state)
        : turn_(std::move(turn)), state_(&state) {}
    const SessionState& operator*() const { return *state_; }
    const SessionState* operator->() const { return state_; }

   private:
    async::CommandQueue::Turn turn_;
    const SessionState* state_;
  };

  Session(store::SessionName name, AsyncStore& store, MemoryBudget& budget)
      : queue_(store.scheduler()),
        changed_(store.scheduler()),
        cache_(std::move(name), store, budget) {}

  // If the id is free, this reserves `bytes` and keeps the state that `make` gives; `make` may
  // block. If the id is taken, it shows the state there to `accept`, which may refuse.
  async::Task<absl::Status> Create(const std::string& request_id, size_t bytes,
                                   absl::FunctionRef<absl::StatusOr<SessionState>()> make,
                                   absl::FunctionRef<absl::Status(const SessionState&)> accept,
                                   const PastWriter* past = nullptr);

  // In a session with rounds this waits for the other workers, until `stop` is requested. The
  // gradient then counts as the session's memory, so `upload`, which has counted it so far, is
  // emptied.
  async::Task<absl::StatusOr<StepResult>> Step(std::string_view uid, Contribution contribution,
                                               std::stop_token stop = {},
                                               MemoryBudget::Share* upload = nullptr);

  // A claim that waits does so until `stop` is requested. A lease of no length is given back, and
  // RenewLease gives whether it still had a job. The reports are committed together.
  async::Task<absl::StatusOr<Jobs>> ClaimJobs(std::string uid, Claim claim,
                                              std::stop_token stop = {});
  async::Task<absl::StatusOr<bool>> RenewLease(std::string_view uid, const std::string& id,
                                               std::chrono::microseconds length);
  async::Task<absl::StatusOr<Reported>> ReportJobs(std::string_view uid,
                                                   std::span<const JobReport> reports);

  async::Task<absl::StatusOr<v1::Session>> Update(std::string_view uid, Edit edit,
                                                  bool is_resume = false);
  // It is harmless to repeat with the same `request_id`.
  async::Task<absl::StatusOr<v1::Session>> Rewind(std::string_view uid, uint64_t step,
                                                  const std::string& request_id);
  async::Task<absl::Status> Delete(const std::string& uid);
  async::Task<absl::StatusOr<View>> Read(std::string_view uid);
  // The view may be out of date, so it serves only for what cannot change under one uid.
  async::Task<absl::StatusOr<View>> ReadShape(std::string_view uid);
  // The copy shares its vectors with the session, which steps on meanwhile.
  async::Task<absl::StatusOr<SessionState>> Copy(std::string_view uid = "");
  async::Task<absl::StatusOr<v1::Session>> Describe(std::string_view uid = "");
  async::Task<absl::StatusOr<Timeline>> ReadTimeline(std::string_view uid);
  // Gives the outcome of reading a timeline as the caller should see it. What looks like damage may
  // only be the session dropping its oldest records.
  async::Task<absl::Status> ExplainLoss(const Timeline& timeline, absl::Status outcome);

  // Waits until the session may no longer be at `revision`, or until `stop` is requested.
  async::Task<absl::Status> AwaitChange(std::string_view uid, uint64_t revision,
                                        std::stop_token stop);

  // These are for the table's housekeeping. None counts as use, and the last two do nothing to a
  // session that is busy.
  Residence residence() const { return cache_.residence(); }
  Timestamp last_used() const { return cache_.last_used(); }
  async::Task<std::optional<v1::Session>> DescribeIfEphemeral();
  async::Task<absl::Status> DeleteIfExpired(Timestamp now);
  bool UnloadIfIdle();  // It gives whether it did.

 private:
  friend class Batch;
  using Turn = async::CommandQueue::Turn;

  // All of these need the turn, and an open cache.
  // Adds the step to `draft`, and gives true. For a retry of one that has been applied, it gives
  // false.
  static absl::StatusOr<bool> PrepareStep(Contribution& contribution, Draft& draft);
  static StepResult ResultFor(const SessionState& state, const Contribution& contribution,
                              bool replayed);
  async::Task<absl::StatusOr<StepResult>> StepAlone(Contribution& contribution);
  async::Task<absl::StatusOr<StepResult>> StepInRound(Turn& turn, Contribution& contribution,
                                                      std::stop_token stop,
                                                      MemoryBudget::Share* upload);
  // It gives whether the round has closed.
  async::Task<absl::StatusOr<bool>> AwaitRound(Turn& turn, const Receipt& receipt, bool waits,
                                               std::stop_token stop);
  // Makes the step of a round that is complete. If that is refused, `culprit` leaves the round.
  async::Task<absl::Status> CloseRound(std::optional<uint32_t> culprit);
  async::Task<absl::Status> CommitLease(const Lease& lease);
  async::Task<absl::StatusOr<Reported>> CommitReports(std::span<const JobReport> reports);
  async::Task<absl::Status> CommitAndNotify(Draft& draft);
  void OnChanged();
  // Gives up the turn until the session changes, the deadline passes or `stop` is requested.
  async::Task<> Wait(Turn& turn, std::optional<async::Clock::time_point> deadline,
                     std::stop_token stop);

  async::CommandQueue queue_;
  async::Signal changed_;
  SessionCache cache_;
  StoredRound round_{cache_};
  size_t waiting_workers_ = 0;
  Timestamp round_refreshed_ = 0;
};

}  // namespace gradus::session
