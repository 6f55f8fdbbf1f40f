#include "gradus/core/rules/driver.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/rows.h"
#include "gradus/core/rules/rate.h"
#include "gradus/core/rules/segments.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

class RuleDriver final : public Method {
 public:
  RuleDriver(const Rule& rule, Spec spec, Box box)
      : spec_(std::move(spec)),
        box_(std::move(box)),
        form_(rule.form(spec_.hyperparameters)),
        slot_start_(rule.slot_start),
        decoupled_(rule.decay.decoupled),
        adapts_rate_(std::ranges::count(form_.slots, kDirection) > 0) {}

  State Start(Vector point) const override {
    State state{.want = Wanted()};
    state.vectors.Set(kPoint, point);
    for (const std::string_view slot : form_.slots) state.vectors.Set(slot, FreshSlot(slot, point));
    return state;
  }

  absl::StatusOr<Change> Tell(const State& state, const Evaluation& evaluation) const override {
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, state.want));
    if (!evaluation.rows) return Step(state, box_, evaluation);

    // The named rows, as a small problem of their own.
    GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));
    const Evaluation summed = SumRepeatedRows(evaluation, spec_.row_size);
    const Rows rows = summed.rows.value_or(Rows());
    const auto gather = [&](const Vector& table) {
      return table.empty() ? table : Gather(table, rows, spec_.row_size);
    };
    State part = state;
    for (const auto& [name, table] : state.vectors) part.vectors.Set(name, gather(table));
    GRADUS_ASSIGN_OR_RETURN(Change change,
                            Step(part, {gather(box_.lower), gather(box_.upper)}, summed));
    change.rows = rows;
    return change;
  }

  bool TakesStepRates() const override { return !adapts_rate_; }

  Vector Solution(const State& state) const override {
    const Vector* iterate = state.vectors.Find(kIterate);
    const bool at_query = iterate == nullptr || state.progress.state == RunState::kConverged;
    return at_query ? state.vectors[kPoint] : *iterate;
  }

  Change Adopt(const State& state, const Spec& before) const override {
    Change change(state);
    if (spec_.hyperparameters["learning_rate"] != before.hyperparameters["learning_rate"])
      change.scalars.Erase(kAdaptedRate);
    // RMSProp has a velocity only while it has momentum.
    for (const auto& [name, vector] : state.vectors) {
      if (name != kPoint && std::ranges::count(form_.slots, name) == 0)
        change.vectors.Set(name, Vector());
    }
    for (const std::string_view slot : form_.slots) {
      if (state.vectors.Find(slot) == nullptr)
        change.vectors.Set(slot, FreshSlot(slot, state.vectors[kPoint]));
    }
    if (state.progress.running()) return change;

    // At the step limit the latest evaluation is not of the solution, and under other bounds,
    // groups or decay its max|g| is another. Neither can show convergence.
    const bool converged = state.progress.state == RunState::kConverged;
    const bool still_valid =
        converged && spec_.bounds == before.bounds && spec_.groups == before.groups &&
        spec_.hyperparameters["weight_decay"] == before.hyperparameters["weight_decay"];
    Judge(still_valid ? spec_.stop : StopRules{.max_steps = spec_.stop.max_steps}, change);
    if (converged && change.progress.state != RunState::kConverged) ForgetValue(change);
    change.want = Wanted();
    // A look-ahead point that was never issued may lie outside new bounds.
    if (spec_.bounds != before.bounds)
      change.vectors.Set(kPoint, box_.Clamp(state.vectors[kPoint]));
    return change;
  }

  bool Fits(const State& state) const override {
    return state.want != Want::kProduct && state.vectors.size() == 1 + form_.slots.size() &&
           std::ranges::all_of(form_.slots, [&](auto slot) { return state.vectors.Find(slot); });
  }

 private:
  Want Wanted() const {
    return spec_.stop.value_tolerance ? Want::kValueAndGradient : Want::kGradient;
  }

  Vector FreshSlot(std::string_view name, const Vector& point) const {
    return name == kIterate ? point : Vector::Filled(point.type(), point.size(), slot_start_);
  }

  // The vectors of `state` and `box` are as long as the gradient.
  absl::StatusOr<Change> Step(const State& state, const Box& box,
                              const Evaluation& evaluation) const {
    const Vector& gradient = evaluation.gradient;
    const Segments segments = SegmentsOf(spec_, gradient.size(), evaluation.rows);
    const double clip_scale = ClipScale(spec_.clipping, gradient, segments);
    GRADUS_ASSIGN_OR_RETURN(const double rate,
                            RateOfStep(spec_, state, evaluation, clip_scale, segments));

    Change change(state);
    ++change.progress.steps;
    change.want = Wanted();
    RuleStep step(spec_.hyperparameters, change.scalars, state.progress.iterations + 1);
    const Kernel kernel = form_.bind(step);
    Pass whole = Stage(state, box, gradient, change);
    whole.clip_scale = clip_scale;
    Scan scan;
    for (size_t i = 0; i < segments.size(); ++i) {
      const Segment& segment = segments[i];
      Pass pass = Part(whole, segment.begin, segment.size);
      pass.rate = evaluation.group_learning_rates.empty() ? rate * segment.rate_scale
                                                          : evaluation.group_learning_rates[i];
      (decoupled_ ? pass.decoupled_decay : pass.coupled_decay) = segment.weight_decay;
      if (segment.frozen) {
        CarryOver(pass);
        scan.finite = scan.finite && !gradient.Slice(segment.begin, segment.size).FirstNonFinite();
      } else {
        scan = Merge(scan, Sweep(kernel, pass));
      }
    }
    if (!scan.finite && !evaluation.rows) GRADUS_RETURN_IF_ERROR(CheckFinite(gradient, "gradient"));

    NoteAccepted(change, evaluation.value, scan.gradient_norm);
    Judge(spec_.stop, change);
    if (change.progress.state == RunState::kConverged) return Stay(state, change);
    if (!scan.finite || !std::isfinite(rate)) return Overflow(change, gradient, rate);

    ++change.progress.iterations;
    change.progress.learning_rate = rate;
    if (adapts_rate_) change.scalars.Set(kAdaptedRate, rate);
    return change;
  }

  // A pass from the vectors of `state` into new ones in `change`.
  Pass Stage(const State& state, const Box& box, const Vector& gradient, Change& change) const {
    Pass pass{.type = spec_.data_type,
              .size = gradient.size(),
              .clip_value = spec_.clipping.max_value.value_or(kInfinity),
              .gradient = gradient.bytes().data(),
              .lower = box.lower.bytes().data(),
              .upper = box.upper.bytes().data(),
              .arrays = 1 + form_.slots.size()};
    for (size_t i = 0; i < pass.arrays; ++i) {
      const std::string_view name = i == 0 ? kPoint : form_.slots[i - 1];
      Vector staged = Vector::Allocate(pass.type, pass.size);
      pass.in[i] = state.vectors[name].bytes().data();
      pass.out[i] = staged.mutable_bytes();
      change.vectors.Set(name, std::move(staged));
    }
    return pass;
  }

  // The step that meets a stop rule makes no move, so the solution is the very point that met it.
  static Change Stay(const State& state, const Change& converged) {
    Change change(state);
    NoteAccepted(change, converged.progress.value, converged.progress.gradient_norm.value_or(0));
    change.progress = converged.progress;
    return change;
  }

  absl::Status Overflow(const Change& change, const Vector& gradient, double rate) const {
    size_t index = gradient.size() - 1;
    for (const auto& [name, vector] : change.vectors)
      index = std::min(index, vector.FirstNonFinite().value_or(index));
    return Error(kOverflow,
                 "the step would overflow {} (gradient {:g} at index {}, learning rate {:g}), so "
                 "it was not applied; if the run is diverging, lower {}",
                 NameOf(spec_.data_type), gradient[index], index, rate,
                 adapts_rate_ ? "hyper_learning_rate or learning_rate" : "learning_rate");
  }

  const Spec spec_;
  const Box box_;
  const Form form_;
  const double slot_start_;
  const bool decoupled_;
  const bool adapts_rate_;
};

}  // namespace

MethodInfo ElementWise(const Rule& rule) {
  std::vector<Hyperparameter> table = rule.hyperparameters;
  table.push_back({"weight_decay", rule.decay.default_value, kAtLeastZero});
  return {
      .name = rule.name,
      .summary = rule.summary,
      .hyperparameters = table,
      .element_wise = true,
      .make = [rule](const Spec& spec,
                     Box box) { return std::make_unique<RuleDriver>(rule, spec, std::move(box)); },
      .peak_vectors =
          [form = rule.form](const Spec& spec) {
            return 2 * (1 + form(spec.hyperparameters).slots.size()) + 1;
          },
      .complete = rule.complete};
}

}  // namespace gradus::core
