// How a line-search method keeps track of its best point, stops, and starts again.
#pragma once

#include "gradus/core/search/direction.h"

namespace gradus::core {

enum class StallCause : uint8_t { kNoDirection, kNoDescent, kUndefined, kUnbounded, kRounding };

// Notes a trial, which may be the lowest point so far. `norm` is its max|g|.
void NoteSeen(const Move::End& trial, double norm, Draft& draft);
// Makes `end` the iterate.
void Settle(const Move::End& end, double norm, Draft& draft);
// Takes the iterate for the lowest point so far.
void ForgetBest(Draft& draft);
// Whether neither the value nor the gradient has fallen for a long while.
bool IsIdle(const Draft& draft);

// Makes `point` the iterate and the query, to be evaluated anew.
void StartAgainAt(const Vector& point, Draft& draft);

// Marks the run as unable to go on. JudgeSearch may yet find that it has converged.
void Stall(StallCause cause, Draft& draft);

// Sets the state after a step. A run that ends unconverged reports its lowest point.
void JudgeSearch(const StopRules& rules, Draft& draft);

// Judges a stopped run under new rules. `norm_holds` is false if its max|g| was for other bounds.
void Reopen(const StopRules& rules, bool norm_holds, Draft& draft);

}  // namespace gradus::core
