// Number files and tables. What is read must write and read back to the same bits.

#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/formats/vector_file.h"

#include <cmath>

#include "gradus/client/cli/formats/dataset.h"
#include "gradus/tests/fuzz/require.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto table = gradus::cli::ParseDataset(text); table.ok()) {
    gradus::Require(table->features.allFinite() &&
                    table->features.rows() == std::ssize(table->labels));
  }
  // Seven digits and a star would take most of the time in repeating a number.
  if (text.find('*') == std::string_view::npos) gradus::cli::ParseVector(text).IgnoreError();
  const auto first = gradus::cli::ParseNumbers(text, /*most=*/1000);
  if (!first.ok()) return 0;
  const std::vector<double>& values = first->values;
  const auto second = gradus::cli::ParseNumbers(
      gradus::cli::FormatVector(Eigen::VectorXd::Map(values.data(), std::ssize(values))));
  gradus::Require(second.ok() && std::ranges::equal(values, second->values, [](double a, double b) {
                    return a == b || (std::isnan(a) && std::isnan(b));
                  }));
  return 0;
}
