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
  return shown;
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
}

size_t SessionState::footprint() const {
  return run_.peak_bytes() + retry_window_.bytes() + history_.bytes() + probe_.bytes() +
         kBookkeepingBytes;
}

size_t SessionState::FootprintAfter(const Pending& pending) const {
  const auto* update = std::get_if<PendingUpdate>(&pending);
  return footprint() - run_.peak_bytes() + (update != nullptr ? update->run : run_).peak_bytes();
}

void SessionState::Describe(const v1::SessionSpec& spec, const core::Progress& progress,
                            uint64_t revision, Timestamp update_time, v1::Session& out) const {
  using google::protobuf::util::TimeUtil;
  out.set_id(id_);
  out.set_uid(uid_);
  *out.mutable_spec() = spec;
  out.set_dimension(run_.dimension());
  format::ToMessage(progress, *out.mutable_progress());
  *out.mutable_create_time() = TimeUtil::MicrosecondsToTimestamp(create_time_);
  *out.mutable_update_time() = TimeUtil::MicrosecondsToTimestamp(update_time);
  out.set_revision(revision);
}

void SessionState::Describe(v1::Session& out) const {
  Describe(*shown_spec_, run_.progress(), revision_, update_time_, out);
}

void SessionState::DescribeAfter(const Pending& pending, Timestamp time, v1::Session& out) const {
  if (const auto* update = std::get_if<PendingUpdate>(&pending))
    return Describe(*update->shown_spec, update->run.progress(), revision_ + 1, time, out);
  Describe(*shown_spec_, std::get<PendingStep>(pending).change.state.progress, revision_ + 1, time,
           out);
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

void SessionState::Apply(Pending&& pending, Timestamp time) noexcept {
  if (auto* step = std::get_if<PendingStep>(&pending)) {
    // An answer that leaves other requests of the query open is not yet a step.
    if (step->history_entry.steps == next_step()) history_.Add(std::move(step->history_entry));
    for (const Receipt& receipt : step->receipts)
      retry_window_.Add(receipt, policy_.asynchronous() != nullptr);
    if (step->probe) probe_ = *std::move(step->probe);
    run_.Apply(std::move(step->change));
  } else if (auto* update = std::get_if<PendingUpdate>(&pending)) {
    run_ = std::move(update->run);
    policy_ = update->policy;
    shown_spec_ = std::move(update->shown_spec);
    if (update->objective_changed) probe_ = {};
    probe_.OnSpecChanged();
    if (update->resumed_with) origin_.SetStop(*update->resumed_with);
  }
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
