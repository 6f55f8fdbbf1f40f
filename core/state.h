#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gradus/core/named.h"
#include "gradus/core/vector.h"

namespace gradus::core {

enum class RunState : uint8_t { kRunning, kConverged, kStepLimit, kStalled };
enum class Want : uint8_t { kGradient, kValueAndGradient, kProduct };

struct Progress {
  RunState state = RunState::kRunning;
  std::string stop_reason;
  uint64_t steps = 0;       // Evaluations applied.
  uint64_t iterations = 0;  // Moves of the solution.
  // Of the latest accepted evaluation.
  std::optional<double> value;
  std::optional<double> gradient_norm;  // max|g|
  std::optional<double> learning_rate;

  bool running() const { return state == RunState::kRunning; }
  bool operator==(const Progress&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.state, self.stop_reason, self.steps, self.iterations, self.value,
            self.gradient_norm, self.learning_rate);
  }
};

// The name of the vector that the pending query asks about. Every state has it.
inline constexpr std::string_view kPoint = "point";

// All that a method remembers. Every vector has the session's type and dimension.
struct State {
  Progress progress;
  Want want = Want::kGradient;
  Named<double> scalars;
  Named<Vector> vectors;

  bool operator==(const State&) const = default;
  static void Fields(auto& archive, auto& self) {
    archive(self.progress, self.want, self.scalars, self.vectors);
  }
};

using Rows = std::vector<uint64_t>;

// The way from one state to the next. `vectors` holds only those that change; an empty one goes.
struct Change {
  explicit Change(const State& from)
      : progress(from.progress), want(from.want), scalars(from.scalars) {}

  Progress progress;
  Want want;
  Named<double> scalars;
  Named<Vector> vectors;
  std::optional<Rows> rows;  // If set, `vectors` holds only these rows of each.
};

void Apply(State& state, Change change);

// What to evaluate next.
struct Query {
  uint64_t step = 0;
  Vector point;
  Want want = Want::kGradient;
};

inline Query Ask(const State& state) {
  return {.step = state.progress.steps + 1, .point = state.vectors[kPoint], .want = state.want};
}

// The answer to a query.
struct Evaluation {
  Vector gradient;
  std::optional<double> value;
  bool failed = false;                       // The objective is undefined at the point.
  std::optional<double> learning_rate;       // For this step only.
  std::vector<double> group_learning_rates;  // Likewise, one for each group.
  std::optional<Rows> rows;                  // If set, the gradient holds only these.

  bool sets_rate() const { return learning_rate || !group_learning_rates.empty(); }

  static void Fields(auto& archive, auto& self) {
    archive(self.gradient, self.value, self.failed, self.learning_rate, self.group_learning_rates,
            self.rows);
  }
};

}  // namespace gradus::core
