#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "gradus/core/base/error.h"
#include "gradus/core/method.h"

namespace gradus::core {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline constexpr Range kAtLeastZero{0, kInfinity, true, false};
inline constexpr Range kAboveZero{0, kInfinity, false, false};
inline constexpr Range kFraction{0, 1, true, false};
// A flag picks the form of a method, and with it the meaning of the state, so it cannot change.
inline constexpr Range kFlag{0, 1, true, true, Range::Kind::kFlag};

// Refuses a value that is out of range, or that would leave the range or vanish as `type`.
absl::Status CheckRange(std::string_view name, double value, const Range& range,
                        DataType type = DataType::kFloat64);

// Checks `given` against `table`, puts it in the table's order and adds the table's defaults.
absl::StatusOr<Hyperparameters> ResolveHyperparameters(std::string_view method,
                                                       std::span<const Hyperparameter> table,
                                                       const Hyperparameters& given, DataType type);

}  // namespace gradus::core
