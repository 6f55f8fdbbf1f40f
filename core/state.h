// A run as plain data: what it asks, what it is told, and what it remembers.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/differences/difference_state.h"
#include "gradus/core/fit/fit_state.h"
#include "gradus/core/request.h"
#include "gradus/core/search/search_state.h"

namespace gradus::core {

enum class RunState : uint8_t { kRunning, kConverged, kStepLimit, kStalled };

struct Progress {
  RunState state = RunState::kRunning;
  std::string stop_reason;
  uint64_t steps = 0;       // How many queries have been answered.
  uint64_t iterations = 0;  // How often the solution has moved.
  // These two are of the latest accepted evaluation. The norm is max|g|.
  std::optional<double> value;
  std::optional<double> gradient_norm;
  std::optional<double> learning_rate;

  bool running() const { return state == RunState::kRunning; }
  bool operator==(const Progress&) const = default;
  GRADUS_FIELDS(state, stop_reason, steps, iterations, value, gradient_norm, learning_rate)
};

// What must be evaluated before the next step. The requests may be answered in any order. Most
// methods make a single request, with the id 0.
struct Query {
  uint64_t step = 0;
  Requests requests;
};

// What the value tolerance is compared with.
struct ValueTrend {
  std::optional<double> last_value;
  std::optional<double> relative_change;  // It is |f − f_before| / max(|f|, |f_before|).

  bool operator==(const ValueTrend&) const = default;
  GRADUS_FIELDS(last_value, relative_change)
};

// The state of an element-wise rule. Its parameters are the point of its request.
struct RuleState {
  Named<Vector> slots;                 // The rule's vectors, in the order of its kSlots.
  Named<double> products;              // Running products, such as β₁ᵗ.
  std::optional<double> adapted_rate;  // The rate, in a rule that follows its hypergradient.

  bool operator==(const RuleState&) const = default;
  GRADUS_FIELDS(slots, products, adapted_rate)
};

// Everything that a run remembers. Copies are cheap, since they share their vectors.
struct State {
  Progress progress;
  Requests requests;                // The pending query, in order of id.
  std::vector<Evaluation> answers;  // The answers to it so far, in the same order.
  ValueTrend trend;
  std::variant<RuleState, SearchState, LinearCgState, FitState> method;
  std::optional<DifferenceState> differences;  // It is set if the derivatives come from values.

  // The request of a method that makes only one.
  Request& request() { return requests.front(); }
  const Request& request() const { return requests.front(); }

  bool operator==(const State&) const = default;
  GRADUS_FIELDS(progress, requests, answers, trend, method, differences)
};

// The way from one state to the next, which has been computed but not yet applied.
struct Change {
  Change() = default;
  explicit Change(const State& from) : state(from) {}

  State state;
  // If this is set, the point and the slots of `state` hold only these rows, and the other rows
  // keep their values.
  std::optional<Rows> rows;
};

}  // namespace gradus::core
