#include "gradus/server/session/ledger.h"

#include <absl/random/random.h>

#include "gradus/core/checkpoint.h"
#include "gradus/core/elementwise/rows.h"

namespace gradus::session {
namespace {

constexpr size_t kLongestShownBound = 64;
constexpr size_t kBookpolicyBytes = 4096;

}  // namespace

void Ledger::Name(std::string id, std::string request_id) {
  absl::BitGen random;
  id_ = std::move(id);
  uid_ = fmt::format("{:016x}{:016x}", random(), random());
  request_id_ = std::move(request_id);
  revision_ = 0;
  create_time_ = update_time_ = Now();
}

size_t Ledger::footprint() const {
  return run_.peak_bytes() + receipts_.bytes() + history_.bytes() + probe_.bytes() +
         kBookpolicyBytes;
}

Info Ledger::Describe(const core::Run& run, const Policy& policy) const {
  Info info{.id = id_,
            .uid = uid_,
            .settings = {.spec = run.spec(), .policy = policy},
            .dimension = run.dimension(),
            .progress = run.progress(),
            .create_time = create_time_,
            .update_time = update_time_,
            .revision = revision_,
            .footprint = footprint() - run_.peak_bytes() + run.peak_bytes()};
  for (core::Vector* side : {&info.settings.spec.bounds.lower, &info.settings.spec.bounds.upper}) {
    if (side->size() > kLongestShownBound) *side = {};
  }
  return info;
}

Info Ledger::Describe() const { return Describe(run_, policy_); }

Info Ledger::DescribeAfter(const Pending& pending, Micros time) const {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  Info info = update != nullptr ? Describe(update->run, update->policy) : Describe();
  if (update == nullptr) info.progress = std::get<PendingStep>(pending).change.progress;
  info.update_time = time;
  ++info.revision;
  return info;
}

absl::Status Ledger::CheckWorker(std::optional<uint32_t> worker) const {
  if (!policy_.workers) {
    return worker ? core::Error(core::kBadRequest, "worker is set, but the session has no workers")
                  : absl::OkStatus();
  }
  if (worker && *worker < policy_.workers->count) return absl::OkStatus();
  return core::Error(core::kBadRequest, "worker is {}; it must be from 0 to {}",
                     worker ? std::to_string(*worker) : "unset", policy_.workers->count - 1);
}

absl::StatusOr<std::optional<Receipt>> Ledger::Admit(Contribution& contribution) const {
  auto& [step, evaluation, worker, weight, sequence, next_rows] = contribution;
  GRADUS_RETURN_IF_ERROR(CheckWorker(worker));
  if (weight && !policy_.has_rounds())
    return core::Error(core::kBadRequest, "weight is set, but the session has no rounds");
  if (weight)
    GRADUS_RETURN_IF_ERROR(core::CheckRange("weight", *weight, {1e-30, 1e30, true, true}));
  if (sequence != 0 && !policy_.asynchronous())
    return core::Error(core::kBadRequest,
                       "sequence is set, but the session has no asynchronous workers");
  if (next_rows)
    GRADUS_RETURN_IF_ERROR(
        core::CheckRows(*next_rows, "next_rows", run_.spec().row_size, run_.dimension()));

  if (evaluation.rows)
    GRADUS_RETURN_IF_ERROR(
        core::CheckRows(*evaluation.rows, "rows", run_.spec().row_size, run_.dimension()));

  // In the session's type first, so that a retry is recognised in any wire format.
  evaluation.gradient = evaluation.gradient.As(run_.spec().data_type);
  const Receipt receipt{.worker = worker.value_or(0),
                        .number = policy_.asynchronous() ? sequence : step,
                        .digest = core::Record()(evaluation, weight.value_or(1)).Fingerprint()};
  const uint64_t applied = run_.progress().steps;
  const auto max_staleness = policy_.workers ? policy_.workers->max_staleness : std::nullopt;
  GRADUS_ASSIGN_OR_RETURN(const bool retry,
                          policy_.asynchronous()
                              ? receipts_.IsRetry(applied, receipt, step, max_staleness)
                              : receipts_.IsRetry(applied, receipt));
  return retry ? std::nullopt : std::optional(receipt);
}

absl::StatusOr<PendingStep> Ledger::PrepareStep(core::Evaluation evaluation,
                                                std::vector<Receipt> receipts) const {
  GRADUS_ASSIGN_OR_RETURN(core::Change change, run_.Tell(evaluation));
  return PendingStep{std::move(evaluation), std::move(receipts), std::move(change)};
}

absl::StatusOr<PendingUpdate> Ledger::PrepareUpdate(const Settings& settings) const {
  GRADUS_RETURN_IF_ERROR(CheckChange(policy_, settings.policy));
  GRADUS_ASSIGN_OR_RETURN(core::Run run, run_.With(settings.spec));
  GRADUS_RETURN_IF_ERROR(Check(settings.policy, run.spec()));
  return PendingUpdate{std::move(run), settings.policy};
}

void Ledger::Apply(Pending pending, Micros time) {
  if (auto* step = std::get_if<PendingStep>(&pending)) {
    if (!policy_.asynchronous()) probe_.Observe(run_, step->evaluation);
    run_.Apply(std::move(step->change));
    for (const Receipt& receipt : step->receipts)
      receipts_.Add(run_.progress().steps, receipt, policy_.asynchronous());
    history_.Add(run_.progress());
  } else {
    auto& update = std::get<PendingUpdate>(pending);
    probe_.Alert();
    run_ = std::move(update.run);
    policy_ = update.policy;
  }
  update_time_ = time;
  ++revision_;
}

core::Record Ledger::Save() const {
  core::Record annex;
  AnnexFields(annex, *this);
  return core::WriteCheckpoint(run_, annex.ToString());
}

absl::StatusOr<Ledger> Ledger::Load(core::Reader& reader) {
  GRADUS_ASSIGN_OR_RETURN(core::Checkpoint checkpoint, core::ReadCheckpoint(reader));
  Ledger ledger(std::move(checkpoint.run), {}, {});
  if (checkpoint.annex.empty()) return ledger;  // Saved by core, with no server.
  core::Reader annex(std::move(checkpoint.annex));
  AnnexFields(annex, ledger);
  GRADUS_RETURN_IF_ERROR(annex.Finish());
  GRADUS_RETURN_IF_ERROR(Check(ledger.policy_, ledger.run_.spec()));
  if (!ledger.probe_.Fits(ledger.run_))
    return core::Error(core::kDamaged, "the saved curvature samples do not fit the session");
  return ledger;
}

}  // namespace gradus::session
