#include "gradus/core/settings/hyperparameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace gradus::core {

bool Range::Holds(double value) const {
  return (holds_low ? value >= low : value > low) && (holds_high ? value <= high : value < high) &&
         (kind == Kind::kReal || value == std::floor(value));
}

std::string Range::ToString() const {
  if (kind == Kind::kFlag) return "true or false";
  if (kind == Kind::kWhole) return fmt::format("a whole number from {} to {}", low, high);
  return fmt::format("in {}{}, {}{}", holds_low ? '[' : '(', low, high, holds_high ? ']' : ')');
}

absl::Status CheckRange(std::string_view name, double value, const Range& range, DataType type) {
  if (!range.Holds(value)) {
    return Error(kBadSetting, "{} is {}; it must be {}", name, value, range.ToString());
  }
  if (value == 0 || std::isinf(value)) return absl::OkStatus();
  return WithType(type, [&]<class T>(T) {
    const auto rounded = static_cast<T>(value);
    if (std::isnormal(rounded) && range.Holds(rounded)) return absl::OkStatus();
    return Error(kBadSetting, "{} is {}, which {} cannot hold as a normal number {}", name, value,
                 NameOf(type), range.ToString());
  });
}

absl::StatusOr<Hyperparameters> ResolveHyperparameters(std::string_view method,
                                                       std::span<const Hyperparameter> table,
                                                       const Hyperparameters& given,
                                                       DataType type) {
  for (const auto& [name, value] : given) {
    if (std::ranges::find(table, name, &Hyperparameter::name) != table.end()) continue;
    std::vector<std::string_view> names;
    for (const Hyperparameter& row : table) names.push_back(row.name);
    return Error(kBadSetting, "{} has no hyperparameter {}; it has: {}", method, Quote(name),
                 fmt::join(names, ", "));
  }
  Hyperparameters resolved;
  for (const Hyperparameter& row : table) {
    const double* found = given.Find(row.name);
    const std::optional<double> value = found != nullptr ? *found : row.default_value;
    if (!value) continue;
    GRADUS_RETURN_IF_ERROR(CheckRange(row.name, *value, row.range, type));
    resolved.Set(row.name, *value);
  }
  return resolved;
}

}  // namespace gradus::core
