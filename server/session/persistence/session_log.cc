#include "gradus/server/session/persistence/session_log.h"

#include "gradus/core/base/digest.h"

namespace gradus::session {
namespace {

namespace proto = format::proto;

// A search logs the state that it reached, so that a later release may change its arithmetic. An
// element-wise rule's formula is fixed and its state is large, so it logs only its inputs.
bool LogsItsState(const core::Run& run) {
  return !run.info().capabilities.element_wise || run.state().differences;
}

// A lease, or an answer that leaves others to come, computes nothing and so has no result to log.
bool HasResult(const Pending& pending) {
  const auto* step = std::get_if<PendingStep>(&pending);
  return step != nullptr ? step->change.state.answers.empty()
                         : std::holds_alternative<PendingUpdate>(pending);
}

uint64_t DigestOfRule(const core::State& state) {
  uint64_t digest = core::Digest(state.request().point.bytes());
  for (const auto& slot : std::get<core::RuleState>(state.method).slots)
    digest = core::Digest(slot.value.bytes(), digest);
  return digest;
}

store::Head MakeHead(const store::SessionName& name, const proto::Summary& summary,
                     std::optional<Timestamp> expires) {
  return {.name = name,
          .uid = StoreUidOf(summary.session().uid()),
          .revision = summary.session().revision(),
          .summary = summary.SerializeAsString(),
          .expires = expires};
}

void WriteEntry(const SessionState& state, const Pending& pending, Timestamp time,
                format::Encoder& encoder) {
  proto::LogEntry& entry =
      format::Choose(encoder.header(), &format::proto::Header::set_allocated_entry);
  entry.set_time(time);
  entry.set_previous_time(state.update_time());
  if (const auto* update = std::get_if<PendingUpdate>(&pending)) {
    WriteSettings(update->run.spec(), update->policy, encoder,
                  format::Choose(entry, &proto::LogEntry::set_allocated_update));
    entry.set_objective_changed(update->objective_changed);
    if (update->resumed_with) encoder.Write(*update->resumed_with, *entry.mutable_resumed_with());
    if (LogsItsState(update->run))
      encoder.Write(update->run.state(),
                    format::Choose(entry, &proto::LogEntry::set_allocated_state));
    return;
  }
  if (const auto* lease = std::get_if<PendingLease>(&pending))
    return encoder.Write(lease->lease,
                         format::Choose(entry, &proto::LogEntry::set_allocated_lease));
  const auto& step = std::get<PendingStep>(pending);
  encoder.Write(step.evaluation,
                *format::Choose(entry, &proto::LogEntry::set_allocated_step).mutable_evaluation());
  for (const Receipt& receipt : step.receipts)
    encoder.Write(receipt, *entry.mutable_step()->add_receipts());
  entry.mutable_step()->set_is_job(step.is_job);
  if (!HasResult(pending)) return;
  if (LogsItsState(state.run())) {
    encoder.Write(step.change.state, format::Choose(entry, &proto::LogEntry::set_allocated_state));
  } else {
    entry.set_digest(DigestOfRule(step.change.state));
  }
}

absl::StatusOr<Pending> ReadUpdate(const format::Decoder& decoder, const SessionState& state) {
  const proto::LogEntry& entry = decoder.header().entry();
  GRADUS_ASSIGN_OR_RETURN(const Settings settings, session::ReadSettings(entry.update(), decoder));
  if (!entry.has_state()) return state.PrepareUpdate(settings, entry.objective_changed());
  GRADUS_ASSIGN_OR_RETURN(
      core::Run run,
      core::Run::Restore(settings.spec, decoder.reader().Read<core::State>(entry.state())));
  return state.PrepareUpdate(std::move(run), settings.policy);
}

absl::StatusOr<Pending> ReadStep(const format::Decoder& decoder, const SessionState& state) {
  const proto::LogEntry& entry = decoder.header().entry();
  const format::MessageReader reader = decoder.reader();
  PendingStep step{.evaluation = reader.Read<core::Evaluation>(entry.step().evaluation()),
                   .is_job = entry.step().is_job()};
  for (const proto::Receipt& receipt : entry.step().receipts())
    step.receipts.push_back(reader.Read<Receipt>(receipt));
  if (entry.has_state()) {
    GRADUS_ASSIGN_OR_RETURN(step.change,
                            state.run().ChangeTo(reader.Read<core::State>(entry.state())));
    return step;
  }
  GRADUS_ASSIGN_OR_RETURN(step.change, state.run().Tell(step.evaluation));
  if (LogsItsState(state.run()) ? !step.change.state.answers.empty()
                                : DigestOfRule(step.change.state) == entry.digest())
    return step;
  return absl::FailedPreconditionError("it does not give the bits that it gave then");
}

absl::StatusOr<Pending> ReadChange(const format::Decoder& decoder, const SessionState& state) {
  const proto::LogEntry& entry = decoder.header().entry();
  if (entry.has_lease()) return state.PrepareLease(decoder.reader().Read<Lease>(entry.lease()));
  return entry.has_update() ? ReadUpdate(decoder, state) : ReadStep(decoder, state);
}

absl::Status ReplayEntry(const format::Decoder& decoder, size_t bytes, SessionState& state,
                         SessionLog::Visitor visit) {
  const proto::LogEntry& entry = decoder.header().entry();
  if (entry.previous_time() != state.update_time())
    return core::Damaged("a log entry does not follow from the one before");
  absl::StatusOr<Pending> pending = ReadChange(decoder, state);
  if (!pending.ok()) {
    // The entry has passed its checksums, and to go on from another result would corrupt the
    // session.
    return core::Error(core::kOtherRelease,
                       "release {} cannot replay revision {}: {}. Export the session under the "
                       "release that wrote it, and import it here",
                       GRADUS_VERSION, state.revision() + 1, core::Message(pending.status()));
  }
  if (auto* update = std::get_if<PendingUpdate>(&*pending); update && entry.has_resumed_with())
    update->resumed_with = decoder.reader().Read<core::StopRules>(entry.resumed_with());
  if (const auto* step = std::get_if<PendingStep>(&*pending)) visit(*step, entry.time());
  Past past = state.PastAfter(*pending, bytes);
  state.Reserve(*pending);
  state.Apply(*std::move(pending), entry.time(), std::move(past));
  return absl::OkStatus();
}

// Reads a record, and says which one it was if it is damaged.
absl::StatusOr<format::Decoder> ReadRecord(const Records& records, store::RecordKind kind,
                                           uint64_t revision, const format::VectorTable& previous,
                                           size_t& bytes) {
  GRADUS_ASSIGN_OR_RETURN(const store::StoredRecord record, records.Read(kind, revision));
  bytes = record.size;
  auto decoder = format::Decoder::Read(record.header, record.payload, previous);
  if (!absl::IsDataLoss(decoder.status())) return decoder;
  return core::Error(core::kDamaged, "the stored {} at revision {} is damaged: {}",
                     store::NameOf(kind), revision, core::Message(decoder.status()));
}

}  // namespace

store::Record ToStore(format::Record record) {
  std::vector<std::string_view> payload = record.parts();
  payload.erase(payload.begin());
  return {std::move(record.header), std::move(payload),
          std::make_shared<const std::vector<core::Vector>>(std::move(record.payload))};
}

store::Revision Placeholder(store::Head head, const absl::Status& fault) {
  proto::Summary summary;
  absl::IsDataLoss(fault) ? summary.set_damage(core::Message(fault))
                          : summary.set_unsupported(core::Message(fault));
  if (head.uid.empty()) head.uid = store::UidForLost(head.name);
  return {.head = {.name = head.name,
                   .uid = head.uid,
                   .summary = summary.SerializeAsString(),
                   .expires = head.expires}};
}

absl::StatusOr<proto::Summary> ReadSummary(const store::Head& head) {
  if (head.uid.empty()) return core::Error(core::kDamaged, "its stored head is damaged");
  if (head.summary.empty()) {
    return core::Error(
        core::kDamaged,
        "its latest commits are damaged or lost; gradus-server --salvage can save the rest");
  }
  proto::Summary summary;
  GRADUS_RETURN_IF_ERROR(format::ParseStored(head.summary, summary));
  if (summary.has_damage()) return core::MakeError(core::kDamaged, summary.damage());
  if (summary.has_unsupported()) return core::MakeError(core::kOtherRelease, summary.unsupported());
  return summary;
}

store::Revision SessionLog::Start(const store::SessionName& name, const SessionState& state,
                                  std::optional<Timestamp> expires) {
  format::Encoder encoder;
  state.Write(encoder);
  const format::OnArena<proto::Summary> summary;
  state.Describe(*summary->mutable_session());
  summary->set_footprint(state.footprint());
  store::Revision revision{.head = MakeHead(name, *summary, expires),
                           .record = ToStore(encoder.Finish())};
  *this = {};
  head_checksum_ = revision.head.Checksum();
  revision.head.snapshot_revision = revision.head.revision;
  snapshot_bytes_ = revision.record.size();
  KeepVectors(state.run(), std::move(encoder.table()));
  return revision;
}

store::Revision SessionLog::Append(const store::SessionName& name, const SessionState& state,
                                   const Pending& pending, Timestamp time,
                                   std::optional<Timestamp> expires, Past& past, uint64_t room) {
  format::Encoder encoder;
  // An entry with no state passes on the vectors of the one before, for the next to refer to.
  if (!HasResult(pending)) encoder.table() = previous_vectors();
  WriteEntry(state, pending, time, encoder);
  store::Record record = ToStore(encoder.Finish(previous_vectors()));
  const format::OnArena<proto::Summary> summary;
  past = state.PastAfter(pending, record.size(), room);
  state.DescribeAfter(pending, time, past, *summary->mutable_session());
  summary->set_footprint(state.FootprintAfter(pending));
  store::Revision revision{.previous_head = head_checksum_,
                           .head = MakeHead(name, *summary, expires),
                           .record = std::move(record)};
  head_checksum_ = revision.head.Checksum();
  log_bytes_ += revision.record.size();
  ++entries_;
  const auto* update = std::get_if<PendingUpdate>(&pending);
  KeepVectors(update != nullptr ? update->run : state.run(), std::move(encoder.table()));
  return revision;
}

store::Revision SessionLog::Branch(const store::SessionName& name, const SessionState& state,
                                   std::optional<Timestamp> expires) {
  const SessionLog before = *this;
  store::Revision revision = Start(name, state, expires);
  revision.previous_head = before.head_checksum_;
  // Only compaction deletes records, so what this leaves behind must bring that nearer.
  log_bytes_ = before.log_bytes_ + before.snapshot_bytes_;
  return revision;
}

absl::StatusOr<SessionState> SessionLog::ReadSnapshot(store::Store& store,
                                                      const store::Head& head) {
  return ReadSnapshot(StoredRecords(store, head.uid), head.snapshot_revision);
}

absl::StatusOr<SessionState> SessionLog::ReadSnapshot(const Records& records, uint64_t revision) {
  *this = {};
  GRADUS_ASSIGN_OR_RETURN(
      const format::Decoder decoder,
      ReadRecord(records, store::RecordKind::kSnapshot, revision, {}, snapshot_bytes_));
  GRADUS_ASSIGN_OR_RETURN(SessionState state, SessionState::Read(decoder));
  KeepVectors(state.run(), decoder.table());
  return state;
}

absl::Status SessionLog::Replay(store::Store& store, const store::Head& head, SessionState& state) {
  const StoredRecords records(store, head.uid);
  while (state.revision() < head.revision) GRADUS_RETURN_IF_ERROR(ReplayNext(records, state));
  head_checksum_ = head.Checksum();
  return absl::OkStatus();
}

absl::Status SessionLog::ReplayNext(const Records& records, SessionState& state, Visitor visit) {
  size_t bytes = 0;
  GRADUS_ASSIGN_OR_RETURN(const format::Decoder decoder,
                          ReadRecord(records, store::RecordKind::kEntry, state.revision() + 1,
                                     previous_vectors(), bytes));
  GRADUS_RETURN_IF_ERROR(ReplayEntry(decoder, bytes, state, visit));
  KeepVectors(state.run(), decoder.table());
  log_bytes_ += bytes;
  ++entries_;
  return absl::OkStatus();
}

bool SessionLog::IsLong() const {
  // At this ratio, snapshots add a third to what is written. The floor keeps a tiny session from
  // taking a snapshot every few steps.
  constexpr size_t kLogPerSnapshot = 3;
  constexpr size_t kShortestLongLog = size_t{32} << 10;
  // Sparse steps on a large table could otherwise leave so many small entries that loading is slow.
  // A huge table is allowed more, so that its snapshots do not take most of the disk's time.
  const size_t most_entries = std::max<size_t>(10'000, snapshot_bytes_ >> 14);
  return log_bytes_ > std::max(kLogPerSnapshot * snapshot_bytes_, kShortestLongLog) ||
         entries_ >= most_entries;
}

store::Record SessionLog::EncodeSnapshot(const SessionState& state) const {
  // The next entry refers to vectors by their places in the latest one. It must find them in the
  // same places once this snapshot has replaced that entry.
  format::Encoder encoder;
  encoder.table() = previous_vectors();
  state.Write(encoder);
  return ToStore(encoder.Finish());
}

const format::VectorTable& SessionLog::previous_vectors() const {
  static const format::VectorTable* const kNone = new format::VectorTable;
  return vectors_ ? *vectors_ : *kNone;
}

void SessionLog::KeepVectors(const core::Run& run, format::VectorTable table) {
  vectors_ =
      LogsItsState(run) ? std::make_shared<const format::VectorTable>(std::move(table)) : nullptr;
}

}  // namespace gradus::session
