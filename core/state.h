// A run as plain data: what it asks, what it is told, and what it remembers.

#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"
#include "gradus/core/search/search_state.h"

namespace gradus::core {

enum class RunState : uint8_t { kRunning, kConverged, kStepLimit, kStalled };

enum class Want : uint8_t { kGradient, kValueAndGradient, kProduct };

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

// One evaluation that a method asks for.
struct Request {
  uint32_t id = 0;  // It is unique within its query.
  Vector point;
  Want want = Want::kGradient;

  bool operator==(const Request&) const = default;
  GRADUS_FIELDS(id, point, want)
};

using Requests = absl::InlinedVector<Request, 1>;

// What must be evaluated before the next step. The requests may be answered in any order. Most
// methods make a single request, with the id 0.
struct Query {
  uint64_t step = 0;
  Requests requests;
};

using Rows = std::vector<uint64_t>;

// The answer to one request.
struct Evaluation {
  Vector gradient;
  std::optional<double> value;
  bool failed = false;                       // The objective is undefined at the point.
  std::optional<double> learning_rate;       // It applies to this step only.
  std::vector<double> group_learning_rates;  // So do these, one for each group.
  std::optional<Rows> rows;                  // If it is set, the gradient holds only these rows.
  uint32_t request = 0;                      // The id of the request.

  bool sets_rate() const { return learning_rate || !group_learning_rates.empty(); }
  bool operator==(const Evaluation&) const = default;
  GRADUS_FIELDS(gradient, value, failed, learning_rate, group_learning_rates, rows, request)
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
  std::variant<RuleState, SearchState, LinearCgState> method;

  // The request of a method that makes only one.
  Request& request() { return requests.front(); }
  const Request& request() const { return requests.front(); }

  bool operator==(const State&) const = default;
  GRADUS_FIELDS(progress, requests, answers, trend, method)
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
