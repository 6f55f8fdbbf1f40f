// What the methods that run line searches do when they start, stop, or are given new settings.

#include <algorithm>

#include "gradus/core/search/search_step.h"

namespace gradus::core {
namespace {

// A search of a well-scaled problem seldom takes more iterations than the first, plus the second
// for each parameter.
constexpr uint64_t kUsualIterations = 100;
constexpr uint64_t kUsualIterationsEach = 10;

// A line search that has found nothing lower in this many trials may not be going downhill at all.
constexpr uint32_t kMostVainTrials = 8;

SearchState& SearchOf(State& state) { return std::get<SearchState>(state.method); }

class SearchDriver final : public Method {
 public:
  SearchDriver(Spec spec, Box box, std::unique_ptr<Direction> direction)
      : spec_(std::move(spec)),
        units_(spec_.scales, std::move(box)),
        direction_(std::move(direction)) {}

  State Start(Vector point) const override {
    return {.requests = {{.point = point, .want = WantOf(spec_)}},
            .method = SearchState{.start = point,
                                  .iterate = {point},
                                  .best = {point},
                                  .relative_noise = InitialNoise(spec_.data_type)}};
  }

  absl::StatusOr<Obstacle> Tell(const State& /*state*/, std::span<const Evaluation> answers,
                                Change& change) const override {
    return On(change.state).Tell(answers.front());
  }

  // A run that ends without converging gives the lowest point that it saw.
  Vector Solution(const State& state) const override {
    const auto& search = std::get<SearchState>(state.method);
    const bool at_iterate =
        state.progress.running() || state.progress.state == RunState::kConverged;
    return at_iterate ? search.iterate.point : search.best.point;
  }

  std::string DefaultConvergence(const State& state) const override {
    return std::get<SearchState>(state.method).success;
  }

  void OnStopOrReopen(const State& /*before*/, bool stalled, Change& change) const override {
    State& next = change.state;
    if (next.progress.state == RunState::kStalled || next.progress.state == RunState::kStepLimit)
      On(next).Report(SearchOf(next).best);
    if (next.progress.state == RunState::kStepLimit && !units_.has_scales() &&
        next.progress.iterations >
            kUsualIterations + kUsualIterationsEach * Solution(next).size()) {
      next.progress.stop_reason +=
          ". So many iterations suggest bad scaling: set scales to the typical size of each "
          "parameter";
    }
    // After a stall there is no trial to go on with, should the run be reopened.
    if (!stalled) return;
    SearchOf(next).memory = {};
    On(next).AskAgainAt(Solution(next));
  }

  bool OnSpecChanged(const Spec& before, State& state) const override {
    SearchState& search = SearchOf(state);
    const bool new_bounds = spec_.bounds != before.bounds;
    const bool new_scales = spec_.scales != before.scales;
    const bool new_limits = new_bounds || new_scales ||
                            spec_.hyperparameters["max_move"] != before.hyperparameters["max_move"];
    direction_->OnSpecChanged(search.memory);
    if (new_scales) {
      search.memory = {};
      search.own_scales = {};
      search.evidence.least_curvature = 0;
    }
    // What has passed the stop rule so far must pass it again.
    if (new_bounds || new_scales) search.success.clear();
    if (new_bounds || new_scales || spec_.stop.gradient_tolerance) {
      search.evidence.passes = 0;
      search.evidence.unexplored = 0;
    }
    if (state.progress.running()) {
      if (new_limits && (search.line_search || search.probe)) search.outdated = true;
      if (new_bounds) On(state).ResetBest();
    } else {
      if (new_limits) On(state).AskAgainAt(units_.box().Clamp(Solution(state)));
      On(state).Report(search.iterate);
    }
    return !new_bounds;  // The projected gradient depends on the bounds.
  }

  void OnObjectiveChanged(State& state) const override {
    SearchState& search = SearchOf(state);
    search.evidence = {.least_curvature = search.evidence.least_curvature,
                       .far_response = search.evidence.far_response};
    search.relative_noise = InitialNoise(spec_.data_type);
    search.success.clear();
    On(state).AskAgainAt(Solution(state));
  }

  bool IsTrial(const State& state) const override {
    return std::get<SearchState>(state.method).line_search.has_value();
  }

  bool Rejects(const State& state, double value) const override {
    const auto& search = std::get<SearchState>(state.method);
    return search.line_search &&
           LineSearch(*search.line_search).Rejects(value - search.iterate.value);
  }

  bool DoubtsDerivatives(const State& state) const override {
    const auto& search = std::get<SearchState>(state.method);
    const std::optional<LineSearchState>& line = search.line_search;
    return search.probe ||
           (line && line->bracketed && line->low.step == 0 && line->samples >= kMostVainTrials);
  }

  void AskAgain(State& state) const override {
    SearchOf(state).success.clear();
    On(state).AskAgainAt(Solution(state));
  }

  bool IsValidState(const State& state) const override {
    const auto* search = std::get_if<SearchState>(&state.method);
    if (search == nullptr || state.requests.size() != 1 || state.request().want != WantOf(spec_))
      return false;
    const auto filled = [](const auto&... vectors) { return (!vectors.empty() && ...); };
    const EvaluatedPoint& lowest = search->lowest_trial;
    const EvaluatedPoint nearer = search->probe.value_or(ProbeState()).nearer;
    return filled(search->start, search->iterate.point, search->best.point) &&
           (!search->line_search ||
            filled(search->iterate.gradient, search->direction, lowest.point, lowest.gradient)) &&
           (!search->probe || filled(search->iterate.gradient, search->direction)) &&
           nearer.point.empty() == nearer.gradient.empty() &&
           !(search->probe && search->line_search) &&
           (search->evidence.unexplored == 0 || filled(search->evidence.peak_gradient)) &&
           std::ranges::all_of(search->memory.pairs,
                               [&](const CurvaturePair& pair) { return filled(pair.s, pair.y); });
  }

 private:
  SearchStep On(State& state) const { return {spec_, units_, *direction_, state}; }

  const Spec spec_;
  const Units units_;
  const std::unique_ptr<Direction> direction_;
};

}  // namespace

std::unique_ptr<Method> MakeSearch(const Spec& spec, const Box& box,
                                   std::unique_ptr<Direction> direction) {
  return std::make_unique<SearchDriver>(spec, box, std::move(direction));
}

}  // namespace gradus::core
