#include "gradus/server/session/ledger.h"

#include <absl/random/random.h>

#include "gradus/core/checkpoint.h"

namespace gradus::session {
namespace {

constexpr size_t kLongestShownBound = 64;
constexpr size_t kBookkeepingBytes = 4096;

}  // namespace

absl::Status Check(const Keeping& keeping) {
  constexpr Micros kCentury = Micros{100} * 365 * 24 * 3600 * 1'000'000;
  if (!keeping.ttl || (*keeping.ttl > 0 && *keeping.ttl <= kCentury)) return absl::OkStatus();
  return core::Error(core::kBadSetting,
                     "ttl is {}s; it must be above 0 and at most 100 years, or unset",
                     static_cast<double>(*keeping.ttl) / 1e6);
}

void Ledger::Name(std::string id, std::string request_id) {
  absl::BitGen random;
  id_ = std::move(id);
  uid_ = fmt::format("{:016x}{:016x}", random(), random());
  request_id_ = std::move(request_id);
  revision_ = 0;
  create_time_ = update_time_ = Now();
}

size_t Ledger::footprint() const {
  return run_.peak_bytes() + history_.bytes() + probe_.bytes() + kBookkeepingBytes;
}

Info Ledger::Describe(const core::Run& run, const Keeping& keeping) const {
  Info info{.id = id_,
            .uid = uid_,
            .settings = {.spec = run.spec(), .keeping = keeping},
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

Info Ledger::Describe() const { return Describe(run_, keeping_); }

Info Ledger::DescribeAfter(const Pending& pending, Micros time) const {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  Info info = update != nullptr ? Describe(update->run, update->keeping) : Describe();
  if (update == nullptr) info.progress = std::get<PendingStep>(pending).change.progress;
  info.update_time = time;
  ++info.revision;
  return info;
}

absl::StatusOr<std::optional<PendingStep>> Ledger::PrepareStep(uint64_t step,
                                                               core::Evaluation evaluation) const {
  // In the session's type first, so that a retry is recognised in any wire format.
  evaluation.gradient = evaluation.gradient.As(run_.spec().data_type);
  const uint64_t digest = core::Record()(evaluation).Fingerprint();
  GRADUS_ASSIGN_OR_RETURN(const bool retry, order_.IsRetry(run_.progress().steps, step, digest));
  if (retry) return std::nullopt;
  GRADUS_ASSIGN_OR_RETURN(core::Change change, run_.Tell(evaluation));
  return PendingStep{std::move(evaluation), digest, std::move(change)};
}

absl::StatusOr<PendingUpdate> Ledger::PrepareUpdate(const Settings& settings) const {
  if (settings.keeping.ephemeral != keeping_.ephemeral) {
    return core::Error(core::kBadSetting, "ephemeral cannot change; it is {}", keeping_.ephemeral);
  }
  GRADUS_RETURN_IF_ERROR(Check(settings.keeping));
  GRADUS_ASSIGN_OR_RETURN(core::Run run, run_.With(settings.spec));
  return PendingUpdate{std::move(run), settings.keeping};
}

void Ledger::Apply(Pending pending, Micros time) {
  if (auto* step = std::get_if<PendingStep>(&pending)) {
    probe_.Observe(run_, step->evaluation);
    run_.Apply(std::move(step->change));
    order_.NoteApplied(step->digest);
    history_.Add(run_.progress());
  } else {
    auto& update = std::get<PendingUpdate>(pending);
    probe_.Alert();
    run_ = std::move(update.run);
    keeping_ = update.keeping;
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
  GRADUS_RETURN_IF_ERROR(Check(ledger.keeping_));
  if (!ledger.probe_.Fits(ledger.run_))
    return core::Error(core::kDamaged, "the saved curvature samples do not fit the session");
  return ledger;
}

}  // namespace gradus::session
