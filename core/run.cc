#include "gradus/core/run.h"

#include <algorithm>
#include <ranges>

#include "gradus/core/differences/adapter.h"
#include "gradus/core/elementwise/rows.h"
#include "gradus/core/evaluation.h"
#include "gradus/core/fit/levenberg_marquardt.h"
#include "gradus/core/settings/bounds.h"
#include "gradus/core/settings/resolve.h"
#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// Calls `visit` with every vector that `value` holds, at any depth.
template <class T>
void ForEachVector(const T& value, const auto& visit) {
  const auto recur = [&](const auto&... parts) { (ForEachVector(parts, visit), ...); };
  if constexpr (std::is_same_v<T, Vector>) {
    if (!value.empty()) visit(value);
  } else if constexpr (HasFields<T>) {
    std::apply(recur, value.Fields());
  } else if constexpr (requires { value.index(); }) {
    std::visit(recur, value);
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    for (const auto& item : value) recur(item);
  }
}

const Request* RequestIn(const State& state, uint32_t id) {
  const auto found = std::ranges::lower_bound(state.requests, id, {}, &Request::id);
  return found != state.requests.end() && found->id == id ? &*found : nullptr;
}

bool AreInOrder(const auto& items, auto id) {
  return std::ranges::adjacent_find(items, std::greater_equal(), id) == items.end();
}

size_t PeakBytesOf(const MethodInfo& info, const Spec& spec, size_t dimension) {
  const size_t vectors = info.peak_vectors(spec) + (spec.bounds.any() ? 2 : 0);
  size_t name_bytes = 0;
  for (const std::string& name : spec.names) name_bytes += sizeof(std::string) + name.size();
  return vectors * dimension * SizeOf(spec.data_type) +
         (spec.differences.value_or(false) ? DifferenceBytes(dimension) : 0) +
         (info.capabilities.needs_residuals ? FitBytes(spec.fit.weights.size(), dimension) : 0) +
         spec.bounds.lower.bytes().size() + spec.bounds.upper.bytes().size() +
         spec.scales.bytes().size() + name_bytes;
}

}  // namespace

absl::StatusOr<Spec> Resolve(Spec spec, size_t dimension) {
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(spec.method));
  return ResolveSpec(*info, std::move(spec), dimension);
}

size_t PeakBytes(const Spec& spec, size_t dimension) {
  return PeakBytesOf(**FindMethod(spec.method), spec, dimension);
}

absl::StatusOr<Run> Run::Configure(const MethodInfo& info, const Spec& spec, size_t dimension,
                                   Box& box) {
  Run run;
  run.info_ = &info;
  run.dimension_ = dimension;
  GRADUS_ASSIGN_OR_RETURN(run.spec_, ResolveSpec(info, spec, dimension));
  GRADUS_ASSIGN_OR_RETURN(box, Box::Make(spec.bounds, spec.data_type, dimension));
  run.peak_bytes_ = PeakBytesOf(info, run.spec_, dimension);
  std::unique_ptr<Method> method = info.make(run.spec_, box);
  run.method_ = run.spec_.differences.value_or(false)
                    ? WithDifferences(run.spec_, box, std::move(method))
                    : std::move(method);
  return run;
}

absl::StatusOr<Run> Run::Start(const Spec& spec, const Vector& start) {
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(spec.method));
  return Start(*info, spec, start);
}

absl::StatusOr<Run> Run::Start(const MethodInfo& info, const Spec& spec, const Vector& start) {
  Box box;
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(info, spec, start.size(), box));
  const Vector point = start.As(spec.data_type);
  GRADUS_RETURN_IF_ERROR(CheckFinite(point, "initial_point"));
  GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, point, "initial_point"));
  run.state_ = run.method_->Start(box.Clamp(point));
  return run;
}

absl::StatusOr<Run> Run::Restore(const Spec& spec, State state) {
  if (state.requests.empty()) return Error(kDamaged, "the state has no pending query");
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(spec.method));
  Box box;
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(*info, spec, state.request().point.size(), box));
  GRADUS_RETURN_IF_ERROR(run.CheckState(state));
  bool finite = true;
  // The requests of a finite difference share their point.
  const char* latest = nullptr;
  const auto check = [&](const Vector& vector) {
    if (std::exchange(latest, vector.bytes().data()) != latest)
      finite = finite && !vector.FirstNonFinite();
  };
  ForEachVector(state.requests, check);
  ForEachVector(state.method, check);
  if (!finite) return Error(kDamaged, "a vector of the state is not finite");
  run.state_ = std::move(state);
  return run;
}

absl::Status Run::CheckState(const State& state) const {
  absl::Status status;
  const auto check_shape = [&](const Vector& vector) {
    if (vector.size() == dimension_ && vector.type() == spec_.data_type) return;
    status = Error(kDamaged,
                   "a vector of the state has {} {} values, but the session has {} {} parameters",
                   vector.size(), NameOf(vector.type()), dimension_, NameOf(spec_.data_type));
  };
  ForEachVector(state.requests, check_shape);
  // A fit has vectors of other lengths too, and checks its own.
  if (!std::holds_alternative<FitState>(state.method)) ForEachVector(state.method, check_shape);
  GRADUS_RETURN_IF_ERROR(status);
  const auto is_whole = [&](const Request& request) {
    return !request.point.empty() && request.want <= Want::kJacobian &&
           request.nudge.value_or(Nudge()).index < dimension_;
  };
  const auto is_sound = [&](const Evaluation& answer) {
    const Request* request = RequestIn(state, answer.request);
    return request != nullptr && CheckLength(state, request->want, answer).ok();
  };
  if (state.progress.state <= RunState::kStalled && state.answers.size() < state.requests.size() &&
      std::ranges::all_of(state.requests, is_whole) && AreInOrder(state.requests, &Request::id) &&
      AreInOrder(state.answers, &Evaluation::request) &&
      std::ranges::all_of(state.answers, is_sound) &&
      state.differences.has_value() == spec_.differences.value_or(false) &&
      method_->IsValidState(state)) {
    return absl::OkStatus();
  }
  return Error(kDamaged, "the state is not one that {} can be in", spec_.method);
}

const Request* Run::FindRequest(uint32_t id) const { return RequestIn(state_, id); }

bool Run::IsAnswered(uint32_t id) const {
  return std::ranges::binary_search(state_.answers, id, {}, &Evaluation::request);
}

Query Run::Ask() const {
  Query query{.step = progress().steps + 1};
  for (const Request& request : state_.requests) {
    if (!IsAnswered(request.id)) query.requests.push_back(request);
  }
  return query;
}

absl::Status Run::CheckAnswer(const Evaluation& evaluation) const {
  if (!progress().running())
    return Error(kStopped, "the session has stopped: {}", progress().stop_reason);
  const Request* request = FindRequest(evaluation.request);
  if (request == nullptr || IsAnswered(evaluation.request)) {
    return Error(kBadRequest, "step {} is not waiting for an answer to request {}",
                 progress().steps + 1, evaluation.request);
  }
  if (evaluation.sets_rate() && info_->capabilities.adapts_rate) {
    return Error(kBadRequest, "a learning rate cannot be given with a step: {} sets its own",
                 spec_.method);
  }
  return CheckLength(state_, request->want, evaluation);
}

absl::Status Run::CheckLength(const State& state, Want want, const Evaluation& evaluation) const {
  const size_t size = evaluation.gradient.size();
  if (want >= Want::kValue) {
    if (evaluation.failed) return absl::OkStatus();
    if (want != Want::kValue) return CheckFitAnswer(spec_, state, want, evaluation);
    if (size == 0) return CheckValuePresent(evaluation, want);
    return Error(kWrongLength, "this query wants a value alone, but {} more numbers came", size);
  }
  if (evaluation.rows) {
    GRADUS_RETURN_IF_ERROR(CheckRows(*evaluation.rows, "rows", spec_.row_size, dimension_));
    const size_t needed = evaluation.rows->size() * spec_.row_size;
    if (size == needed) return absl::OkStatus();
    return Error(kWrongLength, "gradient has {} values; {} rows of {} need {}", size,
                 evaluation.rows->size(), spec_.row_size, needed);
  }
  if (size == dimension_ || (evaluation.failed && size == 0)) return absl::OkStatus();
  return Error(kWrongLength, "gradient has {} values; the session has {} parameters", size,
               dimension_);
}

size_t Run::PeakBytesIn(const State& state) const {
  if (!info_->capabilities.needs_residuals || !spec_.fit.weights.empty()) return peak_bytes_;
  return peak_bytes_ - FitBytes(0, dimension_) + FitBytes(ResidualCount(spec_, state), dimension_);
}

absl::StatusOr<Change> Run::Tell(const Evaluation& evaluation) const {
  // The change is made in the place where it is returned, since moving one takes a tenth of a small
  // step.
  absl::StatusOr<Change> change;
  change.emplace(state_);
  if (absl::Status status = Answer(evaluation, *change); !status.ok()) change = std::move(status);
  return change;
}

absl::Status Run::Answer(const Evaluation& evaluation, Change& change) const {
  GRADUS_RETURN_IF_ERROR(CheckAnswer(evaluation));
  if (state_.requests.size() == 1 && evaluation.gradient.type() == spec_.data_type &&
      spec_.fit.weights.empty())
    return MakeStep({&evaluation, 1}, change);
  // The method sees the answers in order of id, so its step does not depend on their arrival.
  std::vector<Evaluation>& answers = change.state.answers;
  const auto place =
      std::ranges::lower_bound(answers, evaluation.request, {}, &Evaluation::request);
  Evaluation& kept = *answers.insert(place, evaluation);
  kept.gradient = WithoutMissing(spec_.fit, evaluation.gradient.As(spec_.data_type));
  kept.note.clear();
  if (answers.size() < state_.requests.size()) return absl::OkStatus();
  return MakeStep(std::exchange(answers, {}), change);
}

absl::Status Run::MakeStep(std::span<const Evaluation> answers, Change& change) const {
  Progress& progress = change.state.progress;
  ++progress.steps;
  GRADUS_ASSIGN_OR_RETURN(const Obstacle obstacle, method_->Tell(state_, answers, change));
  ApplyStopRules(method_->RulesInForce(change.state, spec_.stop),
                 method_->DefaultConvergence(change.state), change.state);
  const bool stalled = !obstacle.stall_reason.empty();
  if (progress.state != RunState::kConverged) {
    GRADUS_RETURN_IF_ERROR(obstacle.refusal);
    if (stalled) {
      progress.state = RunState::kStalled;
      progress.stop_reason = obstacle.stall_reason;
    }
  }
  if (!progress.running()) method_->OnStopOrReopen(state_, stalled, change);
  return absl::OkStatus();
}

void Run::Reserve(const Change& change) {
  if (change.rows) UnshareTables(state_);
}

void Run::Apply(Change&& change) noexcept {
  if (change.rows) ScatterRows(*change.rows, state_, change.state);
  state_ = std::move(change.state);
}

absl::Status Run::Step(const Evaluation& evaluation) {
  absl::StatusOr<Change> change = Tell(evaluation);
  if (!change.ok()) return change.status();
  Reserve(*change);
  Apply(*std::move(change));
  return absl::OkStatus();
}

absl::StatusOr<Change> Run::ChangeTo(const State& state) const {
  GRADUS_RETURN_IF_ERROR(CheckState(state));
  return Change(state);
}

absl::StatusOr<Run> Run::With(const Spec& spec, bool objective_changed) const {
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info,
                          spec.method == spec_.method ? info_ : FindMethod(spec.method));
  Box box;
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(*info, spec, dimension_, box));
  GRADUS_RETURN_IF_ERROR(CheckSpecChange(*info, spec_, run.spec_));
  if (spec.bounds != spec_.bounds) {
    GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, Solution(), "the solution"));
    for (const Request& request : progress().running() ? state_.requests : Requests())
      GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, request.Where(), "the pending query"));
  }
  if (run.spec_.differences != spec_.differences) {
    if (progress().steps > 0 || !state_.answers.empty())
      return Error(kBadSetting, "differences cannot change once there has been an evaluation");
    run.state_ = run.method_->Start(Solution());
    return run;
  }
  Change change(state_);
  if (run.spec_ != spec_) {
    GRADUS_RETURN_IF_ERROR(CheckWeights(run.spec_, ResidualCount(spec_, state_)));
    const Method& method = *run.method_;
    const bool tolerances_apply = method.OnSpecChanged(spec_, change.state);
    if (!progress().running()) {
      ApplyStopRules(tolerances_apply ? method.RulesInForce(change.state, run.spec_.stop)
                                      : WithoutTolerances(run.spec_.stop),
                     method.DefaultConvergence(change.state), change.state);
      method.OnStopOrReopen(state_, /*stalled=*/false, change);
    }
  }
  if (objective_changed) run.ForgetObjective(state_, change);
  run.state_ = std::move(change.state);
  return run;
}

Run Run::WithoutAnswers() const {
  Run run = *this;
  run.state_.answers.clear();
  return run;
}

void Run::ForgetObjective(const State& before, Change& change) const {
  State& state = change.state;
  method_->OnObjectiveChanged(state);
  const bool was_running = before.progress.running();
  // Jobs may be under way, and their reports are of the old objective even if the query stays the
  // same.
  const bool is_withdrawn =
      was_running && (state.requests != before.requests || spec_.differences.has_value());
  if (is_withdrawn) ++state.progress.steps;
  state.answers.clear();
  state.progress.value.reset();
  state.progress.gradient_norm.reset();
  ForgetValueTrend(state);
  if (is_withdrawn || !was_running) ApplyStopRules(WithoutTolerances(spec_.stop), "", state);
}

}  // namespace gradus::core
