// What a line-search method keeps in its state, beside the LineSearch and what its Direction adds.
#pragma once

#include <array>
#include <string_view>

#include "gradus/core/state.h"

namespace gradus::core::search_slots {

// The latest accepted evaluation.
inline constexpr std::string_view kIterate = "iterate";
inline constexpr std::string_view kGradient = "gradient";
inline constexpr std::string_view kValue = "value";
inline constexpr std::string_view kNorm = "norm";

// The search under way. Until kSearching is set, the query is the iterate itself.
inline constexpr std::string_view kSearching = "searching";
inline constexpr std::string_view kHeading = "direction";
inline constexpr std::string_view kOutdated = "outdated";   // An update has changed its limits.
inline constexpr std::string_view kLowPoint = "low_point";  // Its lowest acceptable trial.
inline constexpr std::string_view kLowGradient = "low_gradient";
inline constexpr std::string_view kLowValue = "low_value";
inline constexpr std::string_view kNoise = "relative_noise";
inline constexpr std::string_view kFailures = "failures";  // Searches in a row that found nothing.

// The lowest evaluation of all, accepted or not.
inline constexpr std::string_view kBest = "best";
inline constexpr std::string_view kBestValue = "best_value";
inline constexpr std::string_view kBestNorm = "best_norm";

// The least max|g| of any iterate, and the iteration at which that or the value last fell.
inline constexpr std::string_view kLeastNorm = "least_norm";
inline constexpr std::string_view kLastGain = "last_gain";

inline constexpr std::array kVectors{kPoint,    kIterate,     kGradient, kHeading,
                                     kLowPoint, kLowGradient, kBest};

}  // namespace gradus::core::search_slots
