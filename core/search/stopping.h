// How a search keeps track of its best point, finds that it has stalled, and starts again.

#pragma once

#include <string>

#include "gradus/core/spec.h"
#include "gradus/core/state.h"

namespace gradus::core {

// Adds the searches' default gradient tolerance to rules that have none. `first_norm` is the first
// max|g| that was not zero, since a start that bounds hold in place says nothing of the scale.
StopRules WithDefaultTolerance(StopRules rules, double first_norm);

enum class StallCause : uint8_t { kNoDirection, kNoDescent, kUndefined, kUnbounded, kRounding };

// Tells the user why the search cannot go on, and what to do.
std::string ExplainStall(StallCause cause, const SearchState& search);

// The functions below take a state whose method is a SearchState.
inline SearchState& SearchOf(State& state) { return std::get<SearchState>(state.method); }

// Takes note of a trial, which may be the lowest point so far.
void RecordTrial(const EvaluatedPoint& trial, State& state);

void SetIterate(const EvaluatedPoint& iterate, State& state);

// Takes the iterate for the lowest point so far.
void ResetBest(State& state);

// Whether neither the value nor the gradient has fallen for a long while.
bool HasStoppedGaining(const SearchState& search, uint64_t iterations);

// Shows the value and the norm of `point` in the progress.
void ReportPoint(const EvaluatedPoint& point, State& state);

// Makes `point` the iterate and the query, so that it is evaluated again.
void RestartAt(const Vector& point, State& state);

}  // namespace gradus::core
