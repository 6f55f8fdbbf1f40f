#include "gradus/core/analysis/diagnosis.h"

#include <cmath>

namespace gradus::core {
namespace {

// The best pair sits at the very edge of stability, so the stiffest curvature is padded. The
// estimate is low even on a quadratic; elsewhere the curvature ahead may be higher than any seen,
// by 1.8 times on the trigonometric test problem. Padding by p slows momentum by only √p.
constexpr double kQuadraticPadding = 1.15;
constexpr double kGeneralPadding = 2.5;

std::string WhyNot(const Run& run, const CurvatureProbe& probe) {
  if (!CurvatureProbe::DynamicsOf(run)) {
    return fmt::format("the theory covers gradient_descent, momentum and nesterov, not {}",
                       run.spec().method);
  }
  if (run.dimension() > CurvatureProbe::kMaxDimension) {
    return fmt::format("curvature is tracked only up to {} parameters",
                       CurvatureProbe::kMaxDimension);
  }
  if (!CurvatureProbe::Watches(run))
    return "the theory does not cover schedules, clipping, groups, rows or weight decay";
  if (!probe.has_seen_enough()) return "too few steps so far; it takes 41";
  return "the recent gradients are noisy, or the objective is far from a convex quadratic here";
}

std::string WhatIsHappening(const Dynamics& now, const Mode& stiffest, const Mode& flattest) {
  const double limit = MaxStableLearningRate(now, stiffest.curvature);
  if (stiffest.regime >= Regime::kMarginal) {
    return fmt::format(
        "About to diverge: where the curvature is {:.3g}, a learning rate of {:.3g} is past the "
        "stable limit of {:.3g}.",
        stiffest.curvature, now.learning_rate, limit);
  }
  if (stiffest.rate > flattest.rate * (1 + 1e-9) && stiffest.regime == Regime::kAlternating) {
    return fmt::format(
        "Close to diverging: the stiffest direction (curvature {:.3g}) overshoots at every step, "
        "and the stable limit of the learning rate is {:.3g}.",
        stiffest.curvature, limit);
  }
  const double steps = std::log(0.1) / std::log(flattest.rate);
  if (flattest.damping == Damping::kUnder) {
    return fmt::format(
        "Rippling: momentum {:.3g} is more than the critical {:.3g}, so the run swings past the "
        "minimum and takes {:.3g} steps for each digit.",
        now.momentum, flattest.critical_momentum, steps);
  }
  return fmt::format(
      "Overdamped: the run creeps along its flattest direction (curvature {:.3g}, against {:.3g} "
      "for the stiffest) and takes {:.3g} steps for each digit, or more.",
      flattest.curvature, stiffest.curvature, std::abs(steps));
}

}  // namespace

Diagnosis Diagnose(const Run& run, const CurvatureProbe& probe) {
  std::optional<Dynamics> now = CurvatureProbe::DynamicsOf(run);
  const std::optional<Spectrum> seen = probe.spectrum();
  if (!now || !seen || !CurvatureProbe::Watches(run))
    return {.summary = fmt::format("Cannot tell: {}.", WhyNot(run, probe))};
  now->learning_rate = probe.step_rate().value_or(now->learning_rate);

  const Spectrum padded{seen->flattest,
                        seen->stiffest * (probe.quadratic() ? kQuadraticPadding : kGeneralPadding)};
  const bool has_momentum = run.spec().hyperparameters.Find("momentum") != nullptr;
  Diagnosis::Findings findings{
      .stiffest = AnalyzeMode(*now, seen->stiffest),
      .flattest = AnalyzeMode(*now, seen->flattest),
      .suggestion =
          BestTuning(padded, now->nesterov, {}, has_momentum ? std::nullopt : std::optional(0.0))};
  Tuning& suggestion = findings.suggestion;

  std::string summary;
  if (const double rate = OverallRate(*now, *seen); rate <= suggestion.rate) {
    suggestion = {now->learning_rate, now->momentum, rate};
    summary = fmt::format(
        "Well tuned for curvatures from {:.3g} to {:.3g}: no safe setting would be quicker.",
        seen->flattest, seen->stiffest);
  } else {
    summary = fmt::format("{} Set learning_rate to {:.3g}",
                          WhatIsHappening(*now, findings.stiffest, findings.flattest),
                          suggestion.learning_rate);
    if (has_momentum) summary += fmt::format(" and momentum to {:.4g}", suggestion.momentum);
    if (rate < 1)
      summary += fmt::format(", to go about {:.1f} times as fast",
                             std::log(suggestion.rate) / std::log(rate));
    summary += ".";
  }
  if (const double gain = std::log(BestTuning(padded, false).rate) / std::log(suggestion.rate);
      !has_momentum && gain > 2) {
    summary += fmt::format(" The momentum method could go {:.0f} times faster still.", gain);
  }
  return {summary, findings};
}

}  // namespace gradus::core
