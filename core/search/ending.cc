#include "gradus/core/search/ending.h"

#include "gradus/core/search/slots.h"
#include "gradus/core/search/tolerance.h"
#include "gradus/core/stop_rules.h"

namespace gradus::core {
namespace {

using namespace search_slots;  // NOLINT(google-build-using-namespace)

std::string Explain(StallCause cause, double norm) {
  switch (cause) {
    case StallCause::kNoDescent:
      return fmt::format(
          "the value does not fall in the direction that the gradient says it should: the gradient "
          "may be wrong (check it against finite differences), or the objective may be noisy or "
          "not "
          "smooth here. If max|g| = {:.3g} is small enough, loosen stop.gradient_tolerance",
          norm);
    case StallCause::kUndefined:
      return "the objective is undefined at every trial beyond this point, however near; if its "
             "domain ends here, set bounds";
    case StallCause::kUnbounded:
      return "the value keeps falling however far the search goes: the objective may have no "
             "minimum; check its sign, or set bounds";
    case StallCause::kNoDirection:
      return fmt::format(
          "no step from here can be represented (max|g| = {:.3g}); rescale the problem, or loosen "
          "max_move or stop.gradient_tolerance",
          norm);
    case StallCause::kRounding:
      break;
  }
  return fmt::format(
      "neither the value nor the gradient falls any more: rounding or noise keeps max|g| near "
      "{:.3g}; loosen stop.gradient_tolerance",
      norm);
}

void NoteGain(Draft& draft) {
  draft.Set(kLastGain, static_cast<double>(draft.change.progress.iterations));
}

void Report(std::string_view value, std::string_view norm, Draft& draft) {
  draft.change.progress.value = draft.scalar(value);
  draft.change.progress.gradient_norm = draft.scalar(norm);
}

}  // namespace

void NoteSeen(const Move::End& trial, double norm, Draft& draft) {
  if (trial.value < draft.scalar(kBestValue)) NoteGain(draft);
  if (std::pair(trial.value, norm) >= std::pair(draft.scalar(kBestValue), draft.scalar(kBestNorm)))
    return;
  draft.Set(kBest, trial.point);
  draft.Set(kBestValue, trial.value);
  draft.Set(kBestNorm, norm);
}

void Settle(const Move::End& end, double norm, Draft& draft) {
  draft.Set(kIterate, end.point);
  draft.Set(kGradient, end.gradient);
  draft.Set(kValue, end.value);
  draft.Set(kNorm, norm);
  NoteAccepted(draft.change, end.value, norm);
  if (norm < draft.scalar(kLeastNorm)) {
    draft.Set(kLeastNorm, norm);
    NoteGain(draft);
  }
}

void ForgetBest(Draft& draft) {
  draft.Set(kBest, draft.vector(kIterate));
  draft.Set(kBestValue, draft.scalar(kValue));
  draft.Set(kBestNorm, draft.scalar(kNorm));
  draft.Set(kLeastNorm, draft.scalar(kNorm));
  NoteGain(draft);
}

bool IsIdle(const Draft& draft) {
  // The longer a problem has taken, the longer the stretches in which max|g| only wanders.
  const double last_gain = draft.scalar(kLastGain);
  return static_cast<double>(draft.change.progress.iterations) - last_gain > 20 + last_gain / 4;
}

void StartAgainAt(const Vector& point, Draft& draft) {
  for (const std::string_view name : {kPoint, kIterate, kBest}) draft.Set(name, point);
  draft.Set(kValue, draft.change.progress.value.value_or(0));
  draft.Set(kNorm, draft.change.progress.gradient_norm.value_or(0));
  ForgetBest(draft);
  draft.Set(kSearching, 0);
  draft.Set(kFailures, 0);
  ForgetValue(draft.change);
}

void Stall(StallCause cause, Draft& draft) {
  // A gradient that has led this far is not the likely culprit.
  if (cause == StallCause::kNoDescent && draft.scalar(kBestNorm) < 1e-6 * draft.scalar(kFirstNorm))
    cause = StallCause::kRounding;
  draft.change.progress.state = RunState::kStalled;
  draft.change.progress.stop_reason = Explain(cause, draft.scalar(kBestNorm));
}

void JudgeSearch(const StopRules& rules, Draft& draft) {
  Progress& progress = draft.change.progress;
  const Progress before = progress;
  Judge(WithDefaultTolerance(rules, draft.change), draft.change);
  const bool converged = progress.state == RunState::kConverged;
  if (before.state == RunState::kStalled) {
    if (!converged) {
      progress = before;
      Report(kBestValue, kBestNorm, draft);
    }
    // There is no trial to go on with, should the run be reopened.
    StartAgainAt(draft.vector(converged ? kIterate : kBest), draft);
  } else if (progress.state == RunState::kStepLimit) {
    Report(kBestValue, kBestNorm, draft);
  }
}

void Reopen(const StopRules& rules, bool norm_holds, Draft& draft) {
  Report(kValue, kNorm, draft);
  Judge(norm_holds ? WithDefaultTolerance(rules, draft.change)
                   : StopRules{.max_steps = rules.max_steps},
        draft.change);
  if (draft.change.progress.state == RunState::kStepLimit) Report(kBestValue, kBestNorm, draft);
}

}  // namespace gradus::core
