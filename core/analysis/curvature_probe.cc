#include "gradus/core/analysis/curvature_probe.h"

#include <algorithm>

#include "gradus/core/analysis/ritz.h"
#include "gradus/core/settings/resolve.h"

namespace gradus::core {
namespace {

// Windows come often at first, so that advice comes soon and the stiff modes are seen before they
// die away. After that they are rare enough to cost a step next to nothing.
bool IsSampled(uint64_t step) {
  const uint64_t period = step < 32 ? 16 : step < 256 ? 32 : 128;
  return step % period < CurvatureProbe::kWindow;
}

}  // namespace

std::optional<Dynamics> CurvatureProbe::DynamicsOf(const Run& run) {
  const MomentumTheory theory = run.info().theory;
  if (theory == MomentumTheory::kNone) return std::nullopt;
  const Hyperparameters& settings = run.spec().hyperparameters;
  return Dynamics{settings["learning_rate"], settings["momentum"],
                  theory == MomentumTheory::kNesterov};
}

bool CurvatureProbe::Watches(const Run& run) {
  return run.info().theory != MomentumTheory::kNone && run.dimension() <= kMaxDimension &&
         FindElementWiseSetting(run.spec()).empty() &&
         run.spec().hyperparameters["weight_decay"] == 0;
}

void CurvatureProbe::Observe(const Run& run, const Evaluation& evaluation) {
  if (!Watches(run)) return;
  step_rate_ = evaluation.learning_rate;
  if (!IsSampled(seen_++)) return;
  points_.push_back(run.state().request().point);
  gradients_.push_back(evaluation.gradient);
  if (points_.size() < kWindow) return;

  const WindowEstimate estimate = EstimateWindow(points_, gradients_);
  points_.clear();
  gradients_.clear();
  quadratic_ = quadratic_ && estimate.quadratic;
  stiffest_ = std::max(stiffest_, estimate.steepest_secant);
  if (estimate.spectrum) {
    flattest_ = std::min(flattest_, estimate.spectrum->flattest);
    stiffest_ = std::max(stiffest_, estimate.spectrum->stiffest);
  }
  if (verdicts_.size() >= 4) verdicts_.erase(verdicts_.begin());
  verdicts_.push_back(estimate.spectrum ? 1 : 0);
}

void CurvatureProbe::OnSpecChanged() {
  // The count starts again, and the samples of an unfinished window become its first steps.
  seen_ = points_.size();
  step_rate_.reset();
}

std::optional<Spectrum> CurvatureProbe::spectrum() const {
  if (std::ranges::count(verdicts_, 1) < 3 || !(flattest_ > 0 && flattest_ <= stiffest_))
    return std::nullopt;
  return Spectrum{flattest_, stiffest_};
}

bool CurvatureProbe::IsValidFor(const Run& run) const {
  const auto whole = [&](const Vector& vector) { return vector.size() == run.dimension(); };
  return points_.size() == gradients_.size() && points_.size() < kWindow &&
         std::ranges::all_of(points_, whole) && std::ranges::all_of(gradients_, whole);
}

}  // namespace gradus::core
