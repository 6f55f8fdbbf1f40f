// One step of a method that runs line searches. Each evaluation either ends a line search, so that
// the next begins from the new iterate, or leads to the search's next trial.
//
// A run that is stuck probes its iterate to find out why, and starts afresh with what it has
// learnt. If it is stuck again with nothing gained, it ends.

#pragma once

#include "gradus/core/search/convergence.h"
#include "gradus/core/search/line_search.h"
#include "gradus/core/search/methods.h"
#include "gradus/core/search/ray.h"

namespace gradus::core {

inline Want WantOf(const Spec& spec) {
  return UsesValues(spec) ? Want::kValueAndGradient : Want::kGradient;
}

// The share of a value that is taken for rounding error until a search has been stuck.
double InitialNoise(DataType type);

// It changes the state in place, whose method must be a SearchState.
class SearchStep {
 public:
  SearchStep(const Spec& spec, const Units& units, const Direction& direction, State& state)
      : spec_(spec),
        units_(units.WorkingIn(std::get<SearchState>(state.method).own_scales)),
        direction_(direction),
        uses_values_(UsesValues(spec)),
        state_(state),
        search_(std::get<SearchState>(state.method)) {}

  // Takes the answer to the query, and makes the next query.
  absl::StatusOr<Obstacle> Tell(const Evaluation& evaluation);

  // Makes `point`, which the progress describes, the iterate and the query.
  void AskAgainAt(const Vector& point);
  // Takes the iterate for the lowest point so far.
  void ResetBest();
  // Shows the value and the norm of `point` in the progress.
  void Report(const EvaluatedPoint& point);

 private:
  // This is empty while the run can go on, and also once it has succeeded.
  using Stall = std::optional<StallCause>;

  absl::Status CheckStart(const Evaluation& evaluation) const;
  std::optional<EvaluatedPoint> Evaluated(const Evaluation& evaluation) const;
  Stall TellStart(const EvaluatedPoint& start);
  Stall TellTrial(std::optional<EvaluatedPoint> trial, std::optional<double> rejected_value,
                  LineSearch line);
  LineSearch::Verdict Observe(EvaluatedPoint& trial, LineSearch& line);

  Stall Accept(const LineSearch& line);
  Stall GiveUp(const LineSearch& line);
  Stall Explore(const Vector& steady_gradient = {});
  Stall Succeed(const Convergence& convergence);

  Stall BeginProbe();
  Stall WidenProbe();
  Stall TellProbe(const std::optional<EvaluatedPoint>& found);
  void WorkInSizes();
  Stall StartAfresh(const Vector& steady_gradient);

  Proposal Along(const Vector& move) const;
  Stall BeginOrRestart(const Proposal& proposal, const Convergence& convergence);
  Stall BeginSteepest(const Convergence& convergence);
  bool Begin(Proposal proposal, const Convergence& convergence);
  bool AskTrial(LineSearch& line);

  std::optional<double> ShownValue(const EvaluatedPoint& at) const;
  double NormAt(const Vector& point, const Vector& gradient) const;
  void SetIterate(const EvaluatedPoint& iterate);
  Convergence Judging() const { return {spec_, units_, search_}; }
  Ray ray() const {
    return {search_.iterate.point, search_.direction, units_.box(),
            spec_.hyperparameters["max_move"]};
  }

  const Spec& spec_;
  Units units_;
  const Direction& direction_;
  const bool uses_values_;
  State& state_;
  SearchState& search_;
};

}  // namespace gradus::core
