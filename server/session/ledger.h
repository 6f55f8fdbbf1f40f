#pragma once

#include <string>
#include <variant>

#include "gradus/core/analysis/curvature_probe.h"
#include "gradus/core/reader.h"
#include "gradus/core/run.h"
#include "gradus/server/session/history.h"
#include "gradus/server/session/info.h"
#include "gradus/server/session/origin.h"
#include "gradus/server/session/step_order.h"

namespace gradus::session {

// A step that has been computed but not applied.
struct PendingStep {
  core::Evaluation evaluation;
  uint64_t digest;  // Of `evaluation`.
  core::Change change;
};

// The same for an update.
struct PendingUpdate {
  core::Run run;
  Keeping keeping;
};

using Pending = std::variant<PendingStep, PendingUpdate>;

// Everything that a session remembers, and the transitions between its revisions. It knows nothing
// of locks or stores, so live steps and recovery run the very same code.
class Ledger {
 public:
  Ledger(core::Run run, Keeping keeping, Origin origin)
      : run_(std::move(run)), keeping_(keeping), origin_(std::move(origin)) {}

  // Makes this a session of its own, with a new uid, whatever it was copied from.
  void Name(std::string id, std::string request_id);

  const core::Run& run() const { return run_; }
  const std::string& uid() const { return uid_; }
  const std::string& request_id() const { return request_id_; }
  uint64_t revision() const { return revision_; }
  const Keeping& keeping() const { return keeping_; }
  Settings settings() const { return {.spec = run_.spec(), .keeping = keeping_}; }
  const Origin& origin() const { return origin_; }
  const History& history() const { return history_; }
  const core::CurvatureProbe& probe() const { return probe_; }
  size_t footprint() const;

  Info Describe() const;
  // What Describe will give after Apply(pending, time).
  Info DescribeAfter(const Pending& pending, Micros time) const;

  // Nothing, for a retry of a step that has been applied.
  absl::StatusOr<std::optional<PendingStep>> PrepareStep(uint64_t step,
                                                         core::Evaluation evaluation) const;
  absl::StatusOr<PendingUpdate> PrepareUpdate(const Settings& settings) const;
  void Apply(Pending pending, Micros time);

  // A checkpoint of core's, with the rest in its annex: a snapshot, or an export.
  core::Record Save() const;
  static absl::StatusOr<Ledger> Load(core::Reader& reader);

 private:
  static void AnnexFields(auto& archive, auto& self) {
    archive(self.id_, self.uid_, self.request_id_, self.revision_, self.create_time_,
            self.update_time_, self.keeping_, self.origin_, self.order_, self.history_,
            self.probe_);
  }
  Info Describe(const core::Run& run, const Keeping& keeping) const;

  core::Run run_;
  std::string id_;
  std::string uid_;
  std::string request_id_;
  uint64_t revision_ = 0;
  Micros create_time_ = 0;
  Micros update_time_ = 0;
  Keeping keeping_;
  Origin origin_;
  StepOrder order_;
  History history_;
  core::CurvatureProbe probe_;
};

absl::Status Check(const Keeping& keeping);

}  // namespace gradus::session
