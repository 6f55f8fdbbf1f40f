#include "gradus/core/search/stopping.h"

#include <algorithm>
#include <utility>

#include "gradus/core/settings/stop_rules.h"

namespace gradus::core {
namespace {

// The default tolerance is the smaller of this and a share of the first gradient, so that an
// objective in small units has not converged at its start.
constexpr double kDefaultTolerance = 1e-6;
constexpr double kShareOfFirstNorm = 1e-3;

// A gradient that has fallen to this share of its first size is unlikely to be wrong.
constexpr double kTrustedFall = 1e-6;

// The longer a problem has taken, the longer the stretches in which max|g| only wanders. A search
// may go without a gain for this many iterations, plus a quarter of those before its last gain.
constexpr uint64_t kLeastPatience = 20;

void SetBest(const EvaluatedPoint& point, SearchState& search) {
  search.best = {.point = point.point, .value = point.value, .gradient_norm = point.gradient_norm};
}

}  // namespace

StopRules WithDefaultTolerance(StopRules rules, double first_norm) {
  if (!rules.gradient_tolerance)
    rules.gradient_tolerance = std::min(kDefaultTolerance, kShareOfFirstNorm * first_norm);
  return rules;
}

std::string ExplainStall(StallCause cause, const SearchState& search) {
  const double norm = search.best.gradient_norm;
  if (cause == StallCause::kNoDescent && norm < kTrustedFall * search.first_norm)
    cause = StallCause::kRounding;
  switch (cause) {
    case StallCause::kNoDescent:
      return fmt::format(
          "the value does not fall in the direction that the gradient says it should: the gradient "
          "may be wrong (check it against finite differences), or the objective may be noisy or "
          "not smooth here. If max|g| = {:.3g} is small enough, loosen stop.gradient_tolerance",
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

void RecordTrial(const EvaluatedPoint& trial, State& state) {
  SearchState& search = SearchOf(state);
  const EvaluatedPoint& best = search.best;
  if (trial.value < best.value) search.last_gain = state.progress.iterations;
  if (std::pair(trial.value, trial.gradient_norm) < std::pair(best.value, best.gradient_norm))
    SetBest(trial, search);
}

void SetIterate(const EvaluatedPoint& iterate, State& state) {
  SearchState& search = SearchOf(state);
  search.iterate = iterate;
  RecordAccepted(iterate.value, iterate.gradient_norm, state);
  if (iterate.gradient_norm < search.least_norm) {
    search.least_norm = iterate.gradient_norm;
    search.last_gain = state.progress.iterations;
  }
}

void ResetBest(State& state) {
  SearchState& search = SearchOf(state);
  SetBest(search.iterate, search);
  search.least_norm = search.iterate.gradient_norm;
  search.last_gain = state.progress.iterations;
}

bool HasStoppedGaining(const SearchState& search, uint64_t iterations) {
  return iterations - search.last_gain > kLeastPatience + search.last_gain / 4;
}

void ReportPoint(const EvaluatedPoint& point, State& state) {
  state.progress.value = point.value;
  state.progress.gradient_norm = point.gradient_norm;
}

void RestartAt(const Vector& point, State& state) {
  SearchState& search = SearchOf(state);
  search.iterate = {.point = point,
                    .value = state.progress.value.value_or(0),
                    .gradient_norm = state.progress.gradient_norm.value_or(0)};
  state.request().point = search.iterate.point;
  ResetBest(state);
  search.line_search.reset();
  search.retrying = false;
  ForgetValueTrend(state);
}

}  // namespace gradus::core
