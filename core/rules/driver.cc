#include "gradus/core/rules/driver.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/evaluation.h"
#include "gradus/core/simd/dot.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

constexpr std::string_view kAdaptedRate = "adapted_rate";

class RuleDriver final : public Method {
 public:
  RuleDriver(Spec spec, Box box, Form form)
      : spec_(std::move(spec)),
        box_(std::move(box)),
        form_(std::move(form)),
        learning_rate_(spec_.hyperparameters["learning_rate"]),
        adapts_rate_(std::ranges::count(form_.slots, kDirection) > 0) {}

  State Start(Vector point) const override {
    State state{.want = Wanted()};
    state.vectors.Set(kPoint, point);
    for (const std::string_view slot : form_.slots) {
      state.vectors.Set(slot,
                        slot == kIterate ? point : Vector::Filled(point.type(), point.size(), 0));
    }
    return state;
  }

  absl::StatusOr<Change> Tell(const State& state, const Evaluation& evaluation) const override {
    GRADUS_RETURN_IF_ERROR(CheckDefined(evaluation, state.want));
    GRADUS_ASSIGN_OR_RETURN(const double rate, Rate(state, evaluation));

    Change change(state);
    ++change.progress.steps;
    change.want = Wanted();
    RuleStep step(spec_.hyperparameters, change.scalars);
    const Scan scan = Sweep(form_.bind(step), Stage(state, evaluation.gradient, rate, change));
    if (!scan.finite) GRADUS_RETURN_IF_ERROR(CheckFinite(evaluation.gradient, "gradient"));

    NoteAccepted(change, evaluation.value, scan.gradient_norm);
    Judge(spec_.stop, change);
    if (change.progress.state == RunState::kConverged) return Stay(state, change);
    if (!scan.finite) return Overflow(change, evaluation.gradient, rate);

    ++change.progress.iterations;
    change.progress.learning_rate = rate;
    if (adapts_rate_) change.scalars.Set(kAdaptedRate, rate);
    return change;
  }

  Vector Solution(const State& state) const override {
    const Vector* iterate = state.vectors.Find(kIterate);
    const bool at_query = iterate == nullptr || state.progress.state == RunState::kConverged;
    return at_query ? state.vectors[kPoint] : *iterate;
  }

  Change Adopt(const State& state, const Spec& before) const override {
    Change change(state);
    if (learning_rate_ != before.hyperparameters["learning_rate"]) {
      change.scalars.Erase(kAdaptedRate);
    }
    if (state.progress.running()) return change;

    // At the step limit the latest evaluation is not of the solution, and under other bounds its
    // projected gradient is another. Neither can show convergence.
    const bool converged = state.progress.state == RunState::kConverged;
    const bool still_valid = converged && spec_.bounds == before.bounds;
    Judge(still_valid ? spec_.stop : StopRules{.max_steps = spec_.stop.max_steps}, change);
    if (converged && change.progress.state != RunState::kConverged) ForgetValue(change);
    change.want = Wanted();
    // A look-ahead point that was never issued may lie outside new bounds.
    if (spec_.bounds != before.bounds)
      change.vectors.Set(kPoint, box_.Clamp(state.vectors[kPoint]));
    return change;
  }

  bool Fits(const State& state) const override {
    return state.want != Want::kProduct &&
           std::ranges::all_of(form_.slots, [&](auto slot) { return state.vectors.Find(slot); });
  }

 private:
  Want Wanted() const {
    return spec_.stop.value_tolerance ? Want::kValueAndGradient : Want::kGradient;
  }

  absl::StatusOr<double> Rate(const State& state, const Evaluation& evaluation) const {
    if (evaluation.learning_rate) {
      if (adapts_rate_) {
        return Error(kBadRequest, "learning_rate cannot be given with a step: {} sets its own",
                     spec_.method);
      }
      // A schedule may decay to nothing; only a rate that is too large for the type is an error.
      GRADUS_RETURN_IF_ERROR(CheckRange("learning_rate", *evaluation.learning_rate, kAtLeastZero));
      return *evaluation.learning_rate;
    }
    if (!adapts_rate_) return learning_rate_;
    const double* adapted = state.scalars.Find(kAdaptedRate);
    const double rate = (adapted != nullptr ? *adapted : learning_rate_) +
                        spec_.hyperparameters["hyper_learning_rate"] *
                            Dot(evaluation.gradient, state.vectors[kDirection]);
    // The floor must not hide an overflow.
    return std::isfinite(rate) ? std::max(rate, spec_.hyperparameters["min_learning_rate"]) : rate;
  }

  // A pass from the vectors of `state` into new ones in `change`.
  Pass Stage(const State& state, const Vector& gradient, double rate, Change& change) const {
    Pass pass{.type = spec_.data_type,
              .size = gradient.size(),
              .rate = rate,
              .gradient = gradient.bytes().data(),
              .lower = box_.lower.bytes().data(),
              .upper = box_.upper.bytes().data(),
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
    for (const auto& [name, vector] : change.vectors) {
      index = std::min(index, vector.FirstNonFinite().value_or(index));
    }
    return Error(kOverflow,
                 "the step would overflow {} (gradient {:g} at index {}, learning rate {:g}), so "
                 "it was not applied; if the run is diverging, lower {}",
                 NameOf(spec_.data_type), gradient[index], index, rate,
                 adapts_rate_ ? "hyper_learning_rate or learning_rate" : "learning_rate");
  }

  const Spec spec_;
  const Box box_;
  const Form form_;
  const double learning_rate_;
  const bool adapts_rate_;
};

}  // namespace

MethodInfo ElementWise(const Rule& rule) {
  return {.name = rule.name,
          .summary = rule.summary,
          .hyperparameters = rule.hyperparameters,
          .make =
              [form = rule.form](const Spec& spec, Box box) {
                return std::make_unique<RuleDriver>(spec, std::move(box),
                                                    form(spec.hyperparameters));
              },
          .peak_vectors =
              [form = rule.form](const Spec& spec) {
                return 2 * (1 + form(spec.hyperparameters).slots.size()) + 1;
              },
          .complete = rule.complete};
}

}  // namespace gradus::core
