#include "gradus/server/session/log_entry.h"

namespace gradus::session {
namespace {

struct EntryHeader {
  uint32_t numerics = core::kNumericsVersion;
  std::string release = GRADUS_VERSION;
  Micros time = 0;
  uint64_t result = 0;
  bool is_step = false;

  static void Fields(auto& archive, auto& self) {
    archive(self.numerics, self.release, self.time, self.result, self.is_step);
  }
};

// Of a State or a Change. The stop reason is left out: its wording is free to improve.
uint64_t StateDigest(const auto& state) {
  core::Progress progress = state.progress;
  progress.stop_reason.clear();
  return core::Record()(progress, state.want, state.scalars, state.vectors).Fingerprint();
}

// It covers the time of the revision before, so an entry cannot follow another history's.
uint64_t ResultDigest(const Ledger& ledger, const Pending& pending) {
  const auto* step = std::get_if<PendingStep>(&pending);
  return ledger.update_time() + (step != nullptr
                                     ? StateDigest(step->change)
                                     : StateDigest(std::get<PendingUpdate>(pending).run.state()));
}

std::optional<Pending> Recompute(core::Reader& reader, const Ledger& ledger, bool is_step) {
  if (is_step) {
    core::Evaluation evaluation;
    std::vector<Receipt> receipts;
    reader(evaluation, receipts);
    auto step = ledger.PrepareStep(std::move(evaluation), std::move(receipts));
    return step.ok() ? std::optional<Pending>(*std::move(step)) : std::nullopt;
  }
  Settings settings;
  reader(settings);
  auto update = ledger.PrepareUpdate(settings);
  return update.ok() ? std::optional<Pending>(*std::move(update)) : std::nullopt;
}

}  // namespace

core::Record WriteEntry(const Ledger& ledger, const Pending& pending, Micros time) {
  const auto* step = std::get_if<PendingStep>(&pending);
  core::Record record;
  record(EntryHeader{
      .time = time, .result = ResultDigest(ledger, pending), .is_step = step != nullptr});
  if (step != nullptr) {
    record(step->evaluation, step->receipts);
  } else {
    const auto& update = std::get<PendingUpdate>(pending);
    record(Settings{.spec = update.run.spec(), .policy = update.policy});
  }
  return record;
}

absl::Status ReplayEntry(core::Reader& reader, Ledger& ledger) {
  EntryHeader header;
  GRADUS_RETURN_IF_ERROR(reader(header).status());
  std::optional<Pending> pending;
  if (header.numerics == core::kNumericsVersion) {
    pending = Recompute(reader, ledger, header.is_step);
    GRADUS_RETURN_IF_ERROR(reader.Finish());
  }
  if (!pending || ResultDigest(ledger, *pending) != header.result) {
    return core::Error(core::kOtherRelease,
                       "revision {} would not replay to the same bits. It needs release {} "
                       "(numerics version {}): use the session once under that release, and stop "
                       "it cleanly",
                       ledger.revision() + 1, core::Quote(header.release), header.numerics);
  }
  ledger.Apply(*std::move(pending), header.time);
  return absl::OkStatus();
}

}  // namespace gradus::session
