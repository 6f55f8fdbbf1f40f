#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gradus/core/analysis/curvature_probe.h"
#include "gradus/core/format/record.h"
#include "gradus/core/run.h"
#include "gradus/server/session/state/history.h"
#include "gradus/server/session/state/leases.h"
#include "gradus/server/session/state/origin.h"
#include "gradus/server/session/state/past.h"
#include "gradus/server/session/state/retry_window.h"

namespace gradus::session {

// What a client sends in answer to a query.
struct Contribution {
  uint64_t step = 0;
  core::Evaluation evaluation;
  std::optional<uint32_t> worker;
  std::optional<double> weight;
  uint64_t sequence = 0;
  std::optional<core::Rows> next_rows;
  bool waits_for_round = true;

  const std::optional<core::Rows>& reply_rows() const {
    return next_rows ? next_rows : evaluation.rows;
  }
};

// What a worker sends in answer to a job. The evaluation's request is the job's number.
struct JobReport {
  uint64_t step = 0;
  core::Evaluation evaluation;
  std::optional<core::Want> kind;  // What its vector was sent as: gradient, residuals or Jacobian.
};

// A point on its way to a client, with what rounding it to a narrower type must respect.
struct ShownPoint {
  core::Vector point;
  core::Bounds bounds;
  // Whether the method judges by the evaluation there, so that a coarse rounding would mislead it.
  bool is_compared = false;
};

// A step that has been computed but not applied.
struct PendingStep {
  core::Evaluation evaluation;
  std::vector<Receipt> receipts;  // There is one for each who contributed.
  core::Change change;
  bool is_job = false;

  // SessionState::Reserve makes these, so that applying the step has nothing to copy.
  core::Progress history_entry;
  std::optional<core::CurvatureProbe> probe;
};

// An update that has been computed but not applied.
struct PendingUpdate {
  core::Run run;
  Policy policy;
  std::shared_ptr<const v1::SessionSpec> shown_spec;
  std::optional<core::StopRules> resumed_with;  // It is set if a request to resume made the update.
  bool objective_changed = false;
};

// A lease that has been taken, renewed or given back.
struct PendingLease {
  Lease lease;
  Leases leases;  // All of them, with that one put in.
};

using Pending = std::variant<PendingStep, PendingUpdate, PendingLease>;

// The part of a uid that a rewind leaves as it is, by which the store knows the session.
inline std::string StoreUidOf(std::string_view uid) {
  return std::string(uid.substr(0, uid.find('.')));
}

// Everything that a session remembers, and the changes from one revision to the next. It knows
// nothing of clocks, queues or stores, so live steps and recovery run the same code. Copies share
// their vectors.
class SessionState {
 public:
  SessionState(core::Run run, const Policy& policy, Origin origin);

  // Makes this a session of its own, at revision 0 and with no past, whatever it was copied from.
  void SetIdentity(std::string id, std::string uid, std::string request_id, Timestamp now);
  // Makes an earlier state of the session `now` one that can go on in its place. It takes that
  // one's identity, its past and how it is kept, and forgets any jobs.
  void BecomeBranchOf(const SessionState& now);
  // Moves this to `jump.to`, where a snapshot of about `bytes` will follow `past` at `jump.from`.
  void GoOnFrom(Past past, const Past::Jump& jump, size_t bytes);
  void SetUid(std::string uid, Timestamp now);
  void ForgetPast() { past_ = {}; }
  // Refuses a state from a record that cannot be the session `now` at that revision.
  absl::Status CheckIsEarlier(const SessionState& now, uint64_t revision) const;

  const core::Run& run() const { return run_; }
  const std::string& id() const { return id_; }
  const std::string& uid() const { return uid_; }
  std::string store_uid() const { return StoreUidOf(uid_); }
  const std::string& request_id() const { return request_id_; }
  uint64_t revision() const { return revision_; }
  uint64_t next_step() const { return run_.progress().steps + 1; }
  Timestamp update_time() const { return update_time_; }
  const Policy& policy() const { return policy_; }
  Settings settings() const { return {.spec = run_.spec(), .policy = policy_}; }
  const Origin& origin() const { return origin_; }
  const RetryWindow& retry_window() const { return retry_window_; }
  const History& history() const { return history_; }
  const core::CurvatureProbe& probe() const { return probe_; }
  const Leases& leases() const { return leases_; }
  const Past& past() const { return past_; }
  uint64_t keep_bytes() const { return KeepBytes(policy_, run_.info()); }
  // The step after which the record of evaluations is whole.
  uint64_t earliest_step() const;
  // Whether its queries can be answered only as jobs.
  bool needs_jobs() const { return run_.spec().differences.has_value(); }

  // The bytes of memory that the session needs, now and once `pending` has been applied.
  size_t footprint() const;
  size_t FootprintAfter(const Pending& pending) const;

  // The session as the API shows it. It is small whatever the dimension, since long lists are left
  // out.
  void Describe(v1::Session& out) const;
  void DescribeAfter(const Pending& pending, Timestamp time, const Past& past,
                     v1::Session& out) const;

  // Gives the solution or a query of this session, or only its `rows`.
  ShownPoint Show(const core::Vector& point, const std::optional<core::Rows>& rows,
                  bool is_query) const;

  absl::Status CheckWorker(std::optional<uint32_t> worker) const;
  // Checks the sender and the order, and puts the gradient into the session's type. It gives the
  // receipt for a new contribution, and nothing for a retry of one that has been applied.
  absl::StatusOr<std::optional<Receipt>> CheckContribution(Contribution& contribution) const;
  // Gives true for the first report of a job of the pending query, and false for a later one or one
  // whose step has been made.
  absl::StatusOr<bool> CheckReport(const JobReport& report) const;

  // A change has three stages. Preparing it may refuse. Reserve allocates all that applying it
  // needs, and changes nothing that a reader could see. Apply then cannot fail, provided that the
  // state has been neither copied nor asked for its point in between.
  absl::StatusOr<PendingStep> PrepareStep(core::Evaluation evaluation,
                                          std::vector<Receipt> receipts) const;
  absl::StatusOr<PendingUpdate> PrepareUpdate(const Settings& settings,
                                              bool objective_changed = false) const;
  // This one is for a run that is already under its new settings.
  absl::StatusOr<PendingUpdate> PrepareUpdate(core::Run run, const Policy& policy) const;
  PendingLease PrepareLease(Lease lease) const;
  void Reserve(Pending& pending);
  // How much the session is to keep after the change, and its past once that has been logged in
  // `bytes`, if it may keep no more than `room`.
  uint64_t KeepBytesAfter(const Pending& pending) const;
  Past PastAfter(const Pending& pending, size_t bytes, uint64_t room = UINT64_MAX) const;
  void Apply(Pending&& pending, Timestamp time, Past past = {}) noexcept;

  // Makes the encoder's record a snapshot of this state.
  void Write(format::Encoder& encoder) const;
  // Reads a snapshot, which core may have written with no server.
  static absl::StatusOr<SessionState> Read(const format::Decoder& decoder);

  GRADUS_FIELDS(id_, uid_, request_id_, revision_, create_time_, update_time_, origin_,
                retry_window_, history_, probe_, past_, leases_, jobs_reported_)

 private:
  void Describe(const v1::SessionSpec& spec, const core::Progress& progress, uint64_t revision,
                Timestamp update_time, const Past& past, v1::Session& out) const;
  const core::Progress& ProgressAfter(const Pending& pending) const;

  core::Run run_;
  Policy policy_;
  // Every durable step describes the session to the store, so the spec is converted only once.
  std::shared_ptr<const v1::SessionSpec> shown_spec_;

  std::string id_;
  std::string uid_;
  std::string request_id_;
  uint64_t revision_ = 0;
  Timestamp create_time_ = 0;
  Timestamp update_time_ = 0;
  Origin origin_;
  RetryWindow retry_window_;
  History history_;
  core::CurvatureProbe probe_;
  Past past_;
  Leases leases_;
  uint64_t jobs_reported_ = 0;
};

// A spec and a policy as they are stored, in snapshots and in the log.
void WriteSettings(const core::Spec& spec, const Policy& policy, format::Encoder& encoder,
                   format::proto::Settings& out);
absl::StatusOr<Settings> ReadSettings(const format::proto::Settings& stored,
                                      const format::Decoder& decoder);

}  // namespace gradus::session
