#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "gradus/core/error.h"
#include "gradus/core/spec.h"

namespace gradus::core {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Range {
  enum class Kind : uint8_t { kReal, kWhole, kFlag };

  double low;
  double high;
  bool holds_low;
  bool holds_high;
  Kind kind = Kind::kReal;

  bool Holds(double value) const;  // Never NaN.
  std::string ToString() const;    // Such as "in [0, 1)".
};

inline constexpr Range kAtLeastZero{0, kInfinity, true, false};
inline constexpr Range kAboveZero{0, kInfinity, false, false};
inline constexpr Range kFraction{0, 1, true, false};
// A flag picks the form of a method, and with it the meaning of the state, so it cannot change.
inline constexpr Range kFlag{0, 1, true, true, Range::Kind::kFlag};

// A row of a method's table.
struct Hyperparameter {
  std::string_view name;
  std::optional<double> default_value;  // Unset: the method works it out.
  Range range;
};

// Refuses a value that is out of range, or that would leave the range or vanish as `type`.
absl::Status CheckRange(std::string_view name, double value, const Range& range,
                        DataType type = DataType::kFloat64);

// `given` checked against `table`, put in its order and completed with its defaults.
absl::StatusOr<Hyperparameters> Resolve(std::string_view method,
                                        std::span<const Hyperparameter> table,
                                        const Hyperparameters& given, DataType type);

}  // namespace gradus::core
