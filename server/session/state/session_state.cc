#include "gradus/server/session/state/session_state.h"

#include <google/protobuf/util/time_util.h>

#include "gradus/core/elementwise/rows.h"
#include "gradus/core/format/snapshot.h"

namespace gradus::session {
namespace {

// An allowance for all that is neither a vector nor a list that grows.
constexpr size_t kBookkeepingBytes = 4096;

std::shared_ptr<const v1::SessionSpec> ShownSpec(const core::Spec& spec, const Policy& policy) {
  constexpr size_t kLongestShownList = 64;
  auto shown = std::make_shared<v1::SessionSpec>(ToProtoWithoutVectors(spec, policy));
  const auto show = [](const core::Vector& vector, const auto& place) {
    for (size_t i = 0; i < vector.size() && vector.size() <= kLongestShownList; ++i)
      place()->add_values(vector[i]);
  };
  show(spec.bounds.lower, [&] { return shown->mutable_bounds()->mutable_lower(); });
  show(spec.bounds.upper, [&] { return shown->mutable_bounds()->mutable_upper(); });
  show(spec.scales, [&] { return shown->mutable_scales(); });
  if (spec.names.size() > kLongestShownList) shown->clear_names();
  if (spec.fit.weights.size() > kLongestShownList) shown->mutable_fit()->clear_weights();
  const auto& [absolute, relative] = spec.difference_steps;
  if (absolute.size() + relative.size() > kLongestShownList) shown->clear_difference_steps();
  return shown;
}

uint64_t EarliestStep(const Past& past, const core::Progress& progress) {
  return past.empty() ? progress.steps : past.marks().front().step;
}

absl::Status CheckNote(const std::string& note) {
  constexpr size_t kLongestNote = 1024;
  if (note.size() <= kLongestNote) return absl::OkStatus();
  return core::Error(core::kBadRequest, "note has {} bytes; the most is {}", note.size(),
                     kLongestNote);
}

std::string_view InWords(core::Want want) {
  constexpr std::array kWords{
      "a gradient", "a value and a gradient", "a product", "a value", "residuals", "a Jacobian"};
  return kWords[static_cast<size_t>(want)];
}

}  // namespace

SessionState::SessionState(core::Run run, const Policy& policy, Origin origin)
    : run_(std::move(run)),
      policy_(policy),
      shown_spec_(ShownSpec(run_.spec(), policy)),
      origin_(std::move(origin)) {}

void SessionState::SetIdentity(std::string id, std::string uid, std::string request_id,
                               Timestamp now) {
  id_ = std::move(id);
  uid_ = std::move(uid);
  request_id_ = std::move(request_id);
  revision_ = 0;
  create_time_ = update_time_ = now;
  past_ = {};
  leases_ = {};
}

void SessionState::BecomeBranchOf(const SessionState& now) {
  id_ = now.id_;
  uid_ = now.uid_;
  request_id_ = now.request_id_;
  create_time_ = now.create_time_;
  past_ = now.past_;
  leases_ = {};
  run_ = run_.WithoutAnswers();
  policy_.ephemeral = now.policy_.ephemeral;
  policy_.ttl = now.policy_.ttl;
  policy_.keep_bytes = now.policy_.keep_bytes;
  shown_spec_ = ShownSpec(run_.spec(), policy_);
}

void SessionState::GoOnFrom(Past past, const Past::Jump& jump, size_t bytes) {
  past.GoBack(jump, run_.progress().steps, bytes);
  past_ = std::move(past);
  revision_ = jump.to;
}

void SessionState::SetUid(std::string uid, Timestamp now) {
  uid_ = std::move(uid);
  update_time_ = now;
}

absl::Status SessionState::CheckIsEarlier(const SessionState& now, uint64_t revision) const {
  if (revision_ == revision && run_.dimension() == now.run_.dimension() &&
      run_.spec().method == now.run_.spec().method &&
      run_.spec().data_type == now.run_.spec().data_type &&
      run_.spec().row_size == now.run_.spec().row_size &&
      policy_.workers.has_value() == now.policy_.workers.has_value())
    return absl::OkStatus();
  return core::Damaged("its record is that of another session");
}

uint64_t SessionState::earliest_step() const { return EarliestStep(past_, run_.progress()); }

size_t SessionState::footprint() const {
  return run_.peak_bytes() + retry_window_.bytes() + history_.bytes() + probe_.bytes() +
         past_.memory() + leases_.memory() + kBookkeepingBytes;
}

size_t SessionState::FootprintAfter(const Pending& pending) const {
  size_t peak = run_.peak_bytes();
  if (const auto* update = std::get_if<PendingUpdate>(&pending)) peak = update->run.peak_bytes();
  if (const auto* step = std::get_if<PendingStep>(&pending))
    peak = run_.PeakBytesIn(step->change.state);
  return footprint() - run_.peak_bytes() + peak;
}

void SessionState::Describe(const v1::SessionSpec& spec, const core::Progress& progress,
                            uint64_t revision, Timestamp update_time, const Past& past,
                            v1::Session& out) const {
  using google::protobuf::util::TimeUtil;
  out.set_id(id_);
  out.set_uid(uid_);
  *out.mutable_spec() = spec;
  out.set_dimension(run_.dimension());
  format::ToMessage(progress, *out.mutable_progress());
  *out.mutable_create_time() = TimeUtil::MicrosecondsToTimestamp(create_time_);
  *out.mutable_update_time() = TimeUtil::MicrosecondsToTimestamp(update_time);
  out.set_revision(revision);
  out.set_earliest_step(EarliestStep(past, progress));
  out.set_jobs_reported(jobs_reported_);
}

void SessionState::Describe(v1::Session& out) const {
  Describe(*shown_spec_, run_.progress(), revision_, update_time_, past_, out);
}

const core::Progress& SessionState::ProgressAfter(const Pending& pending) const {
  if (const auto* step = std::get_if<PendingStep>(&pending)) return step->change.state.progress;
  const auto* update = std::get_if<PendingUpdate>(&pending);
  return (update != nullptr ? update->run : run_).progress();
}

void SessionState::DescribeAfter(const Pending& pending, Timestamp time, const Past& past,
                                 v1::Session& out) const {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  Describe(update != nullptr ? *update->shown_spec : *shown_spec_, ProgressAfter(pending),
           revision_ + 1, time, past, out);
  if (const auto* step = std::get_if<PendingStep>(&pending); step != nullptr && step->is_job)
    out.set_jobs_reported(jobs_reported_ + 1);
}

ShownPoint SessionState::Show(const core::Vector& point, const std::optional<core::Rows>& rows,
                              bool is_query) const {
  const core::Spec& spec = run_.spec();
  const auto part = [&](const core::Vector& whole) {
    return rows && whole.size() == run_.dimension() ? core::Gather(whole, *rows, spec.row_size)
                                                    : whole;
  };
  const bool compares = !run_.info().capabilities.element_wise || spec.stop.gradient_tolerance ||
                        spec.stop.value_tolerance;
  return {part(point), {part(spec.bounds.lower), part(spec.bounds.upper)}, is_query && compares};
}

absl::Status SessionState::CheckWorker(std::optional<uint32_t> worker) const {
  if (!policy_.workers) {
    return worker ? core::Error(core::kBadRequest, "worker is set, but the session has no workers")
                  : absl::OkStatus();
  }
  if (worker && *worker < policy_.workers->count) return absl::OkStatus();
  return core::Error(core::kBadRequest, "worker is {}; it must be from 0 to {}",
                     worker ? std::to_string(*worker) : "unset", policy_.workers->count - 1);
}

absl::StatusOr<std::optional<Receipt>> SessionState::CheckContribution(
    Contribution& contribution) const {
  auto& [step, evaluation, worker, weight, sequence, next_rows, waits_for_round] = contribution;
  const Asynchronous* asynchronous = policy_.asynchronous();
  const core::Spec& spec = run_.spec();
  if (needs_jobs()) {
    return core::Error(
        core::kBadRequest,
        "this session works from values or residuals, so it takes no gradient: claim "
        "its jobs and report them, or use `gradus work`");
  }
  GRADUS_RETURN_IF_ERROR(CheckNote(evaluation.note));
  GRADUS_RETURN_IF_ERROR(CheckWorker(worker));
  if (weight && !policy_.has_rounds())
    return core::Error(core::kBadRequest, "weight is set, but the session has no rounds");
  if (weight)
    GRADUS_RETURN_IF_ERROR(core::CheckRange("weight", *weight, {1e-30, 1e30, true, true}));
  if (sequence != 0 && asynchronous == nullptr) {
    return core::Error(core::kBadRequest,
                       "sequence is set, but the session has no asynchronous workers");
  }
  if (next_rows)
    GRADUS_RETURN_IF_ERROR(
        core::CheckRows(*next_rows, "next_rows", spec.row_size, run_.dimension()));
  if (evaluation.rows)
    GRADUS_RETURN_IF_ERROR(
        core::CheckRows(*evaluation.rows, "rows", spec.row_size, run_.dimension()));

  // The gradient is converted before it is hashed, so that a retry is recognised in any wire
  // format.
  evaluation.gradient = evaluation.gradient.As(spec.data_type);
  const Receipt receipt{.worker = worker.value_or(0),
                        .number = asynchronous != nullptr ? sequence : step,
                        .digest = DigestOfInputs(evaluation, weight.value_or(1)),
                        .step = next_step()};
  const uint64_t applied = run_.progress().steps;
  GRADUS_ASSIGN_OR_RETURN(const bool retry, asynchronous != nullptr
                                                ? retry_window_.IsRetry(applied, receipt, step,
                                                                        asynchronous->max_staleness)
                                                : retry_window_.IsRetry(applied, receipt));
  return retry ? std::nullopt : std::optional(receipt);
}

absl::StatusOr<bool> SessionState::CheckReport(const JobReport& report) const {
  using core::Want;
  const auto& [step, evaluation, kind] = report;
  GRADUS_RETURN_IF_ERROR(CheckNote(evaluation.note));
  const bool is_pending = step == next_step() && run_.progress().running();
  const core::Request* job = is_pending ? run_.FindRequest(evaluation.request) : nullptr;
  // The queries of earlier steps are not known any more, but none had more jobs than this.
  const size_t most_jobs = run_.state().differences ? 2 * run_.dimension() + 5 : 1;
  if (job == nullptr && !(step > 0 && step < next_step() && evaluation.request < most_jobs)) {
    return core::Error(core::kBadRequest,
                       "there is no job {} of step {}; the session has had {} steps",
                       evaluation.request, step, run_.progress().steps);
  }
  const bool fits = run_.info().capabilities.needs_residuals;
  Want want = needs_jobs() ? Want::kValue : Want::kGradient;
  if (fits) want = kind == Want::kJacobian ? Want::kJacobian : Want::kResiduals;
  if (job != nullptr) want = job->want;
  if (kind && *kind != (want < Want::kValue ? Want::kGradient : want)) {
    return core::Error(core::kBadRequest, "job {} of step {} wants {}, but the report has {}",
                       evaluation.request, step, InWords(want), InWords(*kind));
  }
  if (fits && evaluation.value) {
    return core::Error(core::kBadRequest, "job {} of step {} wants {}, but the report has a value",
                       evaluation.request, step, InWords(want));
  }
  GRADUS_RETURN_IF_ERROR(run_.CheckLength(run_.state(), want, evaluation));
  return job != nullptr && !run_.IsAnswered(job->id);
}

absl::StatusOr<PendingStep> SessionState::PrepareStep(core::Evaluation evaluation,
                                                      std::vector<Receipt> receipts) const {
  absl::StatusOr<core::Change> change = run_.Tell(evaluation);
  if (!change.ok()) return change.status();
  return PendingStep{std::move(evaluation), std::move(receipts), *std::move(change)};
}

absl::StatusOr<PendingUpdate> SessionState::PrepareUpdate(const Settings& settings,
                                                          bool objective_changed) const {
  GRADUS_ASSIGN_OR_RETURN(core::Run run, run_.With(settings.spec, objective_changed));
  GRADUS_ASSIGN_OR_RETURN(PendingUpdate update, PrepareUpdate(std::move(run), settings.policy));
  update.objective_changed = objective_changed;
  return update;
}

absl::StatusOr<PendingUpdate> SessionState::PrepareUpdate(core::Run run,
                                                          const Policy& policy) const {
  GRADUS_RETURN_IF_ERROR(CheckPolicyChange(policy_, policy));
  GRADUS_RETURN_IF_ERROR(CheckPolicy(policy, run.spec()));
  auto shown_spec = ShownSpec(run.spec(), policy);
  return PendingUpdate{std::move(run), policy, std::move(shown_spec)};
}

PendingLease SessionState::PrepareLease(Lease lease) const {
  PendingLease pending{std::move(lease), leases_};
  pending.leases.Put(pending.lease);
  return pending;
}

uint64_t SessionState::KeepBytesAfter(const Pending& pending) const {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  return KeepBytes(update != nullptr ? update->policy : policy_, run_.info());
}

Past SessionState::PastAfter(const Pending& pending, size_t bytes, uint64_t room) const {
  const uint64_t keep_bytes = std::min(KeepBytesAfter(pending), room);
  if (keep_bytes == 0) return {};
  Past past = past_;
  past.Add(revision_, run_.progress().steps, ProgressAfter(pending).steps, bytes);
  past.Trim(keep_bytes);
  return past;
}

void SessionState::Reserve(Pending& pending) {
  auto* step = std::get_if<PendingStep>(&pending);
  if (step == nullptr) return;
  const bool asynchronous = policy_.asynchronous() != nullptr;
  // A stale gradient is not of the current point, so it says nothing about the curvature there.
  if (!asynchronous && core::CurvatureProbe::Watches(run_))
    step->probe.emplace(probe_).Observe(run_, step->evaluation);
  step->history_entry = step->change.state.progress;
  history_.Reserve();
  retry_window_.Reserve(step->receipts.size(), asynchronous);
  run_.Reserve(step->change);
}

void SessionState::Apply(Pending&& pending, Timestamp time, Past past) noexcept {
  if (ProgressAfter(pending).steps != run_.progress().steps) leases_ = {};
  if (auto* step = std::get_if<PendingStep>(&pending)) {
    // An answer that leaves other requests of the query open is not yet a step.
    if (step->history_entry.steps == next_step()) history_.Add(std::move(step->history_entry));
    for (const Receipt& receipt : step->receipts)
      retry_window_.Add(receipt, policy_.asynchronous() != nullptr);
    if (step->is_job) ++jobs_reported_;
    if (step->probe) probe_ = *std::move(step->probe);
    run_.Apply(std::move(step->change));
  } else if (auto* update = std::get_if<PendingUpdate>(&pending)) {
    run_ = std::move(update->run);
    policy_ = update->policy;
    shown_spec_ = std::move(update->shown_spec);
    if (update->objective_changed) probe_ = {};
    probe_.OnSpecChanged();
    if (update->resumed_with) origin_.SetStop(*update->resumed_with);
  } else if (auto* lease = std::get_if<PendingLease>(&pending)) {
    leases_ = std::move(lease->leases);
  }
  past_ = std::move(past);
  update_time_ = time;
  ++revision_;
}

void SessionState::Write(format::Encoder& encoder) const {
  format::WriteRun(run_, encoder);
  format::proto::Snapshot& snapshot = *encoder.header().mutable_snapshot();
  WritePolicy(policy_, *snapshot.mutable_settings()->mutable_spec());
  encoder.Write(*this, *snapshot.mutable_server());
}

absl::StatusOr<SessionState> SessionState::Read(const format::Decoder& decoder) {
  GRADUS_ASSIGN_OR_RETURN(core::Run run, format::ReadRun(decoder));
  const format::proto::Snapshot& snapshot = decoder.header().snapshot();
  const auto policy = format::FromMessage<Policy>(snapshot.settings().spec());
  GRADUS_RETURN_IF_ERROR(CheckPolicy(policy, run.spec()));
  SessionState state(std::move(run), policy, {});
  if (snapshot.has_server()) decoder.reader().Read(snapshot.server(), state);
  if (!state.probe_.IsValidFor(state.run_))
    return core::Damaged("its curvature samples do not fit the session");
  if (!state.history_.IsValidFor(state.run_.progress().steps))
    return core::Damaged("its history does not fit the session");
  if (!state.past_.IsValidFor(state.revision_, state.run_.progress().steps))
    return core::Damaged("its past does not fit the session");
  return state;
}

void WriteSettings(const core::Spec& spec, const Policy& policy, format::Encoder& encoder,
                   format::proto::Settings& out) {
  format::WriteSettings(spec, encoder, out);
  WritePolicy(policy, *out.mutable_spec());
}

absl::StatusOr<Settings> ReadSettings(const format::proto::Settings& stored,
                                      const format::Decoder& decoder) {
  GRADUS_ASSIGN_OR_RETURN(core::Spec spec, format::ReadSettings(stored, decoder));
  return Settings{std::move(spec), format::FromMessage<Policy>(stored.spec())};
}

}  // namespace gradus::session
