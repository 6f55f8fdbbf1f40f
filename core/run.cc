#include "gradus/core/run.h"

#include "gradus/core/evaluation.h"
#include "gradus/core/rows.h"
#include "gradus/core/rules/settings.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

absl::Status CheckSameKind(const Spec& before, const Spec& after) {
  if (after.method != before.method) {
    return Error(kBadSetting, "method cannot change from {} to {}: the state would mean nothing",
                 before.method, after.method);
  }
  if (after.data_type != before.data_type) {
    return Error(kBadSetting, "data_type cannot change from {} to {}", NameOf(before.data_type),
                 NameOf(after.data_type));
  }
  if (after.row_size != before.row_size) {
    return Error(kBadSetting, "row_size cannot change from {} to {}", before.row_size,
                 after.row_size);
  }
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(before.method));
  for (const Hyperparameter& row : info->hyperparameters) {
    if (row.range.kind == Range::Kind::kFlag &&
        after.hyperparameters[row.name] != before.hyperparameters[row.name]) {
      return Error(kBadSetting, "{} cannot change: each form of {} keeps a different state",
                   row.name, before.method);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Spec> Resolve(Spec spec, size_t dimension) {
  if (dimension == 0) return Error(kWrongLength, "the initial point is empty; it needs a value");
  if (dimension > kMaxDimension) {
    return Error(kOverLimit, "dimension is {}; the limit is {}", dimension, kMaxDimension);
  }
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(spec.method));
  if (info->complete) GRADUS_RETURN_IF_ERROR(info->complete(spec, dimension));
  GRADUS_ASSIGN_OR_RETURN(spec.hyperparameters, Resolve(info->name, info->hyperparameters,
                                                        spec.hyperparameters, spec.data_type));
  GRADUS_RETURN_IF_ERROR(Check(spec.stop));
  if (spec.bounds.any() && !info->takes_bounds) {
    return Error(kBadSetting, "{} cannot honour bounds; use lbfgs or an element-wise rule",
                 spec.method);
  }
  if (const std::string_view setting = AnyRuleSetting(spec);
      !info->element_wise && !setting.empty()) {
    return Error(kBadSetting,
                 "{} cannot honour {}: it needs the whole, true gradient, and sets its own step",
                 spec.method, setting);
  }
  GRADUS_RETURN_IF_ERROR(CheckRuleSettings(spec, dimension));
  return spec;
}

size_t PeakBytes(const Spec& spec, size_t dimension) {
  const size_t vectors =
      (*FindMethod(spec.method))->peak_vectors(spec) + (spec.bounds.any() ? 2 : 0);
  return vectors * dimension * SizeOf(spec.data_type) + spec.bounds.lower.bytes().size() +
         spec.bounds.upper.bytes().size();
}

absl::StatusOr<Run> Run::Configure(const Spec& spec, size_t dimension, Box* box) {
  Run run;
  run.dimension_ = dimension;
  GRADUS_ASSIGN_OR_RETURN(run.spec_, Resolve(spec, dimension));
  GRADUS_ASSIGN_OR_RETURN(const MethodInfo* info, FindMethod(spec.method));
  GRADUS_ASSIGN_OR_RETURN(const Box made, Box::Make(spec.bounds, spec.data_type, dimension));
  run.peak_bytes_ = PeakBytes(run.spec_, dimension);
  run.method_ = info->make(run.spec_, made);
  if (box != nullptr) *box = made;
  return run;
}

absl::StatusOr<Run> Run::Start(const Spec& spec, const Vector& start) {
  Box box;
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(spec, start.size(), &box));
  const Vector point = start.As(spec.data_type);
  GRADUS_RETURN_IF_ERROR(CheckFinite(point, "initial_point"));
  GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, point, "initial_point"));
  run.state_ = run.method_->Start(box.Clamp(point));
  return run;
}

absl::StatusOr<Run> Run::Restore(const Spec& spec, State state) {
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(spec, state.vectors[kPoint].size()));
  for (const auto& [name, vector] : state.vectors) {
    if (vector.size() != run.dimension_ || vector.type() != spec.data_type) {
      return Error(kDamaged, "slot {} has {} {} values, but the session has {} {} parameters",
                   Quote(name), vector.size(), NameOf(vector.type()), run.dimension_,
                   NameOf(spec.data_type));
    }
    if (vector.FirstNonFinite()) return Error(kDamaged, "slot {} is not finite", Quote(name));
  }
  if (state.progress.state > RunState::kStalled || state.want > Want::kProduct ||
      !run.method_->Fits(state)) {
    return Error(kDamaged, "the state is not one that {} can be in", spec.method);
  }
  run.state_ = std::move(state);
  return run;
}

absl::StatusOr<Change> Run::Tell(const Evaluation& evaluation) const {
  if (!progress().running()) {
    return Error(kStopped, "the session has stopped: {}", progress().stop_reason);
  }
  if (evaluation.sets_rate() && !method_->TakesStepRates()) {
    return Error(kBadRequest, "a learning rate cannot be given with a step: {} sets its own",
                 spec_.method);
  }
  if (evaluation.rows) {
    GRADUS_RETURN_IF_ERROR(CheckRows(*evaluation.rows, "rows", spec_.row_size, dimension_));
    if (evaluation.gradient.size() != evaluation.rows->size() * spec_.row_size) {
      return Error(kWrongLength, "gradient has {} values; {} rows of {} need {}",
                   evaluation.gradient.size(), evaluation.rows->size(), spec_.row_size,
                   evaluation.rows->size() * spec_.row_size);
    }
  } else if (evaluation.gradient.size() != dimension_ &&
             !(evaluation.failed && evaluation.gradient.empty())) {
    return Error(kWrongLength, "gradient has {} values; the session has {} parameters",
                 evaluation.gradient.size(), dimension_);
  }
  if (evaluation.gradient.type() == spec_.data_type) return method_->Tell(state_, evaluation);
  Evaluation converted = evaluation;
  converted.gradient = evaluation.gradient.As(spec_.data_type);
  return method_->Tell(state_, converted);
}

absl::Status Run::Step(const Evaluation& evaluation) {
  GRADUS_ASSIGN_OR_RETURN(Change change, Tell(evaluation));
  Apply(std::move(change));
  return absl::OkStatus();
}

absl::StatusOr<Run> Run::With(const Spec& spec) const {
  GRADUS_ASSIGN_OR_RETURN(Run run, Configure(spec, dimension_));
  GRADUS_RETURN_IF_ERROR(CheckSameKind(spec_, run.spec_));
  if (spec.bounds != spec_.bounds) {
    GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, Solution(), "the solution"));
    if (progress().running()) {
      GRADUS_RETURN_IF_ERROR(CheckInside(spec.bounds, Ask().point, "the pending query"));
    }
  }
  run.state_ = state_;
  if (run.spec_ != spec_) run.Apply(run.method_->Adopt(state_, spec_));
  return run;
}

}  // namespace gradus::core
