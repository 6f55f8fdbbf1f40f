#pragma once

#include <string>
#include <variant>

#include "gradus/core/analysis/curvature_probe.h"
#include "gradus/core/reader.h"
#include "gradus/core/run.h"
#include "gradus/server/session/history.h"
#include "gradus/server/session/info.h"
#include "gradus/server/session/origin.h"
#include "gradus/server/session/receipts.h"

namespace gradus::session {

// What a client sends in answer to a query.
struct Contribution {
  uint64_t step = 0;
  core::Evaluation evaluation;
  std::optional<uint32_t> worker;
  std::optional<double> weight;
  uint64_t sequence = 0;
  std::optional<core::Rows> next_rows;

  const std::optional<core::Rows>& reply_rows() const {
    return next_rows ? next_rows : evaluation.rows;
  }
};

// A step that has been computed but not applied.
struct PendingStep {
  core::Evaluation evaluation;
  std::vector<Receipt> receipts;  // For those who contributed.
  core::Change change;
};

// The same for an update.
struct PendingUpdate {
  core::Run run;
  Policy policy;
};

using Pending = std::variant<PendingStep, PendingUpdate>;

// Everything that a session remembers, and the transitions between its revisions. It knows nothing
// of locks or stores, so live steps and recovery run the very same code.
class Ledger {
 public:
  Ledger(core::Run run, Policy policy, Origin origin)
      : run_(std::move(run)), policy_(policy), origin_(std::move(origin)) {}

  // Makes this a session of its own, with a new uid, whatever it was copied from.
  void Name(std::string id, std::string request_id);

  const core::Run& run() const { return run_; }
  const std::string& uid() const { return uid_; }
  const std::string& request_id() const { return request_id_; }
  uint64_t revision() const { return revision_; }
  uint64_t next_step() const { return run_.progress().steps + 1; }
  Micros update_time() const { return update_time_; }
  const Policy& policy() const { return policy_; }
  Settings settings() const { return {.spec = run_.spec(), .policy = policy_}; }
  const Origin& origin() const { return origin_; }
  const Receipts& receipts() const { return receipts_; }
  const History& history() const { return history_; }
  const core::CurvatureProbe& probe() const { return probe_; }
  size_t footprint() const;

  Info Describe() const;
  // What Describe will give after Apply(pending, time).
  Info DescribeAfter(const Pending& pending, Micros time) const;

  // Checks the sender and the order, and puts the gradient into the session's type. Gives the
  // receipt for a new contribution, and nothing for a retry of one that has been applied.
  absl::StatusOr<std::optional<Receipt>> Admit(Contribution& contribution) const;
  absl::StatusOr<PendingStep> PrepareStep(core::Evaluation evaluation,
                                          std::vector<Receipt> receipts) const;
  absl::Status CheckWorker(std::optional<uint32_t> worker) const;
  absl::StatusOr<PendingUpdate> PrepareUpdate(const Settings& settings) const;
  void Apply(Pending pending, Micros time);

  // A checkpoint of core's, with the rest in its annex: a snapshot, or an export.
  core::Record Save() const;
  static absl::StatusOr<Ledger> Load(core::Reader& reader);

 private:
  static void AnnexFields(auto& archive, auto& self) {
    archive(self.id_, self.uid_, self.request_id_, self.revision_, self.create_time_,
            self.update_time_, self.policy_, self.origin_, self.receipts_, self.history_,
            self.probe_);
  }
  Info Describe(const core::Run& run, const Policy& policy) const;

  core::Run run_;
  std::string id_;
  std::string uid_;
  std::string request_id_;
  uint64_t revision_ = 0;
  Micros create_time_ = 0;
  Micros update_time_ = 0;
  Policy policy_;
  Origin origin_;
  Receipts receipts_;
  History history_;
  core::CurvatureProbe probe_;
};

}  // namespace gradus::session
