// The default stop rule of the searches, which has no units, and what they say when they end.
//
// The slope of a point is max |gᵢ| reachᵢ: the most that the value would change, to first order, if
// one parameter went downhill by its own size. It is compared with how much the value varies, and
// with the noise. docs/methods.md gives the rule.

#pragma once

#include <cmath>
#include <string>
#include <utility>

#include "gradus/core/search/probe.h"
#include "gradus/core/search/units.h"
#include "gradus/core/spec.h"

namespace gradus::core {

enum class StallCause : uint8_t {
  kNoDirection,
  kWrongGradient,
  kNotSmooth,
  kUndefined,
  kUnbounded,
  kRunaway,
  kNoise,
  kRounded,
  kNoProgress,
};

// Takes note of the gradient at an iterate or beside it. That of a wild trial would make every
// parameter seem to have responded.
void RecordGradient(const Vector& gradient, Evidence& evidence);
// Takes note of the curvature between the iterate and a trial.
void RecordCurvature(const EvaluatedPoint& trial, const Units& units, SearchState& search);

// Judges the iterate of a search. It is made anew whenever the iterate changes.
class Convergence {
 public:
  Convergence(const Spec& spec, const Units& units, SearchState& search);

  // How far each parameter could go downhill from the iterate.
  const Vector& reach() const { return reach_; }
  double slope() const { return slope_; }
  // The error that a difference between two values may have.
  double value_noise() const;

  // The magnitude of the value, plus its fall since the start.
  double Range() const { return std::abs(search_.iterate.value) + search_.evidence.fall; }

  Milestone Here(uint64_t iteration) const { return {iteration, search_.iterate.value, slope_}; }

  // Takes note of the move from `from` to the iterate, by which the value changed by `change`.
  void RecordMove(const Vector& from, double change, uint64_t iteration);

  // Whether a fall in value is more than the stop rule would overlook.
  bool Matters(double fall) const;

  // Applies the stop rule after a move. `predicted_fall` is what the next move promises.
  bool HasConverged(double predicted_fall, uint64_t iteration);

  // Whether neither the value nor the slope has fallen for a long while.
  bool HasStoppedGaining(uint64_t iteration) const;

  // A scale that was guessed is too large if a move of that size would have changed the value by
  // far more than all of it. This gives the search's `start` with those corrected.
  Vector ShrunkStart() const;

  // Whether the search has come any further since it was last stuck.
  bool HasGainedSinceStuck(uint64_t iteration) const;

  // Whether a search that is stuck is at a minimum. `last_try` says that a fresh start has not
  // helped.
  bool IsStuckAtMinimum(const ProbeFindings& found, bool last_try) const;
  // Whether the probes of a staircase were too short for a parameter that is near its minimum.
  bool MissesSteps(const ProbeFindings& found) const;
  StallCause CauseOfStall(const ProbeFindings& found) const;

  // A parameter whose gradient has always been about what it is now may be far from its minimum, in
  // units much larger than its size. This gives a move that tries all such, and their number. If
  // probes have found some gradients steady, it tries only those.
  std::pair<Vector, uint64_t> UnexploredMove(const Vector& steady_gradient) const;
  std::optional<Vector> MoveOfSteady(const Vector& steady_gradient) const;

  // Bad scaling can also keep a search from the stop rule, by letting it gain a little for ever.
  // These say whether the latest fall in value looks like that, and whether that has gone on for
  // long.
  bool IsCrawling(double fall, uint64_t iteration) const;
  bool HasLongCrawled(uint64_t iteration) const;
  // Gives a move that tries only the parameters whose gradients have not changed, if there are any.
  std::optional<Vector> MoveOutOfCrawl() const;

  // Whether the value has levelled off only because some parameters are on their way to infinity.
  bool HasRunAway() const;

  // These tell the user why the iterate is a minimum, or why the search cannot go on and what to
  // do.
  std::string ExplainSuccess() const;
  std::string Explain(StallCause cause) const;

 private:
  bool is_staircase() const { return search_.evidence.probe_widenings > 0; }
  double Variation() const;
  double Depth() const;
  bool TrustsFall(uint64_t iteration) const;
  double LeastGain() const;
  double LastSlope() const;
  bool IsLevel() const;
  bool IsZero() const;
  bool IsInNoise() const;
  double Inflation() const;
  bool HasSteadySlope(const ProbeFindings& found) const;
  bool MayHideFall(const ProbeFindings& found) const;
  Vector ExploringMove(const Vector& gradient, double share) const;
  Vector Growth() const;
  std::string NameOfLargest(const Vector& vector) const;

  const Spec& spec_;
  const Units& units_;
  SearchState& search_;
  const bool uses_values_;
  const Vector reach_;
  const double slope_;
};

}  // namespace gradus::core
