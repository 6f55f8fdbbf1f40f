#include "gradus/server/upgrade/replay.h"

#include "gradus/core/elementwise/rule_inputs.h"
#include "gradus/core/format/snapshot.h"
#include "gradus/core/format/v1/convert.h"
#include "gradus/server/upgrade/frozen/state.h"

namespace gradus::upgrade {
namespace {

using session::Pending;
using session::SessionState;

// The digest that 0.1 logged, less the time of the revision before. It covers a step's change, or
// the whole state after an update.
uint64_t DigestOf(format1::State result) {
  result.progress.stop_reason.clear();
  return format1::Fingerprint()(result).value();
}

void ApplyChange(const format1::State& change, format1::State& state) {
  state.progress = change.progress;
  state.want = change.want;
  state.scalars = change.scalars;
  for (const auto& [name, vector] : change.vectors)
    vector.empty() ? state.vectors.Erase(name) : state.vectors.Set(name, vector);
}

// Release 0.1 counted a parameter on its bound in the hypergradient. So the rate is worked out as
// if there were no bounds, and the step is then taken with that rate held still.
absl::StatusOr<core::Change> StepRule(const core::Run& run, const core::Evaluation& evaluation) {
  const core::Vector gradient = evaluation.gradient.As(run.spec().data_type);
  if (!run.info().capabilities.adapts_rate || !run.spec().bounds.any() ||
      gradient.size() != run.dimension()) {
    return run.Tell(evaluation);
  }
  core::Spec spec = run.spec();
  core::State state = run.state();
  const core::Segments segments = core::SegmentsOf(spec, gradient.size(), std::nullopt);
  const double clip_scale = core::ClipScale(spec.clipping, gradient, segments);
  std::get<core::RuleState>(state.method).adapted_rate = core::AdaptedRate(
      spec, state, core::Box(),
      core::ScaledGradient(spec.clipping, clip_scale, segments, gradient, state.request().point));
  spec.hyperparameters.Set("hyper_learning_rate", 0);
  GRADUS_ASSIGN_OR_RETURN(const core::Run held, core::Run::Restore(spec, std::move(state)));
  GRADUS_ASSIGN_OR_RETURN(core::Change change, held.Tell(evaluation));
  // The step that converges makes no move, and leaves the rate as it was.
  if (change.state.progress.state == core::RunState::kConverged)
    change.state.method = run.state().method;
  return change;
}

// Brings the old state of a session forward, one entry at a time, and today's state with it.
class Replayer {
 public:
  Replayer(format1::State old, SessionState state)
      : old_(std::move(old)), state_(std::move(state)) {
    // A sparse step would have to copy the tables if they were shared with this.
    if (is_rule()) old_.vectors = {};
  }

  absl::Status Replay(core::ByteSource source) {
    format1::Reader reader(std::move(source));
    format1::EntryHeader header;
    reader(header);
    GRADUS_ASSIGN_OR_RETURN(Pending pending,
                            header.is_step ? ReadStep(reader) : ReadUpdate(reader));
    if (state_.update_time() + digest_ != header.result_digest) {
      return core::Error(core::kOtherRelease,
                         "revision {} does not give the bits that it gave under release {}",
                         state_.revision() + 1, core::Quote(header.release));
    }
    state_.Reserve(pending);
    state_.Apply(std::move(pending), header.time);
    return absl::OkStatus();
  }

  SessionState& state() { return state_; }

 private:
  bool is_rule() const { return state_.run().info().capabilities.element_wise; }
  bool is_linear_cg() const { return state_.run().spec().method == "cg_linear"; }

  absl::StatusOr<core::Box> BoxOf(const core::Spec& spec) const {
    return core::Box::Make(spec.bounds, spec.data_type, state_.run().dimension());
  }

  absl::StatusOr<Pending> ReadStep(format1::Reader& reader) {
    session::PendingStep step;
    std::vector<format1::Receipt> receipts;
    GRADUS_RETURN_IF_ERROR(reader(step.evaluation, receipts).Finish());
    for (const auto& [worker, number, digest] : receipts)
      step.receipts.push_back({worker, number, digest, state_.next_step()});

    const core::Run& run = state_.run();
    if (is_rule()) {
      GRADUS_ASSIGN_OR_RETURN(step.change, StepRule(run, step.evaluation));
      // The step that converges makes no move.
      const bool moved = step.change.state.progress.state != core::RunState::kConverged;
      digest_ = DigestOf(OldFormOfRule(step.change.state, /*with_vectors=*/moved));
      return step;
    }
    core::Evaluation evaluation = step.evaluation;
    evaluation.gradient = evaluation.gradient.As(run.spec().data_type);
    if (evaluation.gradient.size() != run.dimension() &&
        (!evaluation.failed || is_linear_cg() || old_.scalars["searching"] == 0)) {
      return core::Damaged("a logged gradient has the wrong length");
    }
    GRADUS_ASSIGN_OR_RETURN(const core::Box box, BoxOf(run.spec()));
    const format1::State change = is_linear_cg()
                                      ? frozen::StepLinearCg(run.spec(), old_, evaluation)
                                      : frozen::StepSearch(run.spec(), box, old_, evaluation);
    digest_ = DigestOf(change);
    ApplyChange(change, old_);
    GRADUS_ASSIGN_OR_RETURN(core::State converted, format1::ConvertState(run.spec().method, old_));
    GRADUS_ASSIGN_OR_RETURN(step.change, run.ChangeTo(converted));
    return step;
  }

  absl::StatusOr<Pending> ReadUpdate(format1::Reader& reader) {
    core::Spec spec;
    format1::Policy old_policy;
    GRADUS_RETURN_IF_ERROR(reader(spec, old_policy).Finish());
    GRADUS_ASSIGN_OR_RETURN(spec, core::Resolve(spec, state_.run().dimension()));
    v1::SessionSpec converted_policy;
    format1::ConvertPolicy(old_policy, converted_policy);
    const auto policy = format::FromMessage<session::Policy>(converted_policy);

    if (is_rule()) {
      GRADUS_ASSIGN_OR_RETURN(core::Run run, state_.run().With(spec));
      digest_ = DigestOf(OldFormOfRule(run.state(), /*with_vectors=*/true));
      return state_.PrepareUpdate(std::move(run), policy);
    }
    if (const core::Spec& before = state_.run().spec(); spec != before) {
      GRADUS_ASSIGN_OR_RETURN(const core::Box box, BoxOf(spec));
      ApplyChange(is_linear_cg() ? frozen::UpdateLinearCg(spec, old_)
                                 : frozen::UpdateSearch(spec, box, old_, before),
                  old_);
    }
    digest_ = DigestOf(old_);
    GRADUS_ASSIGN_OR_RETURN(core::State converted, format1::ConvertState(spec.method, old_));
    GRADUS_ASSIGN_OR_RETURN(core::Run run, core::Run::Restore(spec, std::move(converted)));
    return state_.PrepareUpdate(std::move(run), policy);
  }

  // A rule's formula has not changed, so today's code replays it. The digest depends on the order
  // in which 0.1 first set each number, so the old numbers are kept up to date in that same order.
  format1::State OldFormOfRule(const core::State& state, bool with_vectors) {
    const auto& rule = std::get<core::RuleState>(state.method);
    const auto set = [this](std::string_view name, std::optional<double> value) {
      value ? old_.scalars.Set(name, *value) : old_.scalars.Erase(name);
    };
    for (const auto& [name, product] : rule.products) set(name, product);
    set("value_change", state.trend.relative_change);
    set("last_value", state.trend.last_value);
    set("adapted_rate", rule.adapted_rate);

    format1::State old{state.progress, state.request().want, old_.scalars};
    if (!with_vectors) return old;
    old.vectors.Set(format1::kPoint, state.request().point);
    for (const auto& [name, slot] : rule.slots) old.vectors.Set(name, slot);
    return old;
  }

  format1::State old_;
  SessionState state_;
  uint64_t digest_ = 0;  // That of the latest entry's result.
};

absl::StatusOr<Replayer> ReadSnapshot(store::Sql& sql, const OldHead& head) {
  const core::ByteSource source =
      ReadOldRecord(sql, head.uid, store::RecordKind::kSnapshot, head.snapshot_revision);
  std::string signature(format::kSignatureBytes, '\0');
  GRADUS_RETURN_IF_ERROR(core::ReadExactly(source, signature));
  GRADUS_ASSIGN_OR_RETURN(format1::Snapshot old, format1::ReadSnapshot(source, signature));
  GRADUS_ASSIGN_OR_RETURN(const format::Decoder converted, format1::ConvertSnapshot(old));
  GRADUS_ASSIGN_OR_RETURN(SessionState state, SessionState::Read(converted));
  return Replayer(std::move(old.state), std::move(state));
}

}  // namespace

absl::StatusOr<SessionState> ReplaySession(store::Sql& sql, const OldHead& head,
                                           absl::FunctionRef<void()> on_entry) {
  if (head.damaged()) return core::Error(core::kDamaged, "its stored head is damaged");
  GRADUS_ASSIGN_OR_RETURN(Replayer replayer, ReadSnapshot(sql, head));
  for (uint64_t revision = head.snapshot_revision + 1; revision <= head.revision; ++revision) {
    GRADUS_RETURN_IF_ERROR(
        replayer.Replay(ReadOldRecord(sql, head.uid, store::RecordKind::kEntry, revision)));
    on_entry();
  }
  return std::move(replayer.state());
}

}  // namespace gradus::upgrade
