#include "gradus/client/cli/evaluation_text.h"

#include <algorithm>
#include <cmath>

#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {

absl::StatusOr<TextEvaluation> ParseEvaluation(std::string_view text, Eigen::Index dimension,
                                               bool has_value) {
  GRADUS_ASSIGN_OR_RETURN(const Numbers numbers, ParseNumbers(text));
  const std::vector<double>& values = numbers.values;
  const bool undefined =
      std::ranges::any_of(values, [](double value) { return std::isnan(value); });
  const Eigen::Index first = has_value ? 1 : 0;
  if (!undefined || values.size() > 1) {
    GRADUS_RETURN_IF_ERROR(numbers.Expect(first + dimension, has_value
                                                                 ? "the value, then the gradient"
                                                                 : "the product, with no value"));
  }
  if (undefined) return TextEvaluation{.report = {.failed = true}};
  return TextEvaluation{.gradient = Eigen::VectorXd::Map(values.data() + first, dimension),
                        .report = {.value = has_value ? std::optional(values[0]) : std::nullopt}};
}

}  // namespace gradus::cli
