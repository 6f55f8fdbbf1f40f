#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include <fmt/ranges.h>
#include "gradus/core/format/snapshot.h"
#include "gradus/core/settings/hyperparameters.h"
#include "gradus/tests/support/checks.h"

namespace gradus::testing {

inline std::string BytesOf(const format::Record& record) {
  return fmt::to_string(fmt::join(record.parts(), ""));
}

using Objective = std::function<core::Evaluation(const core::Request&)>;

// The first request that is open, with its nudge applied.
inline core::Request Asked(const core::Run& run) {
  const core::Request first = run.Ask().requests.front();
  return {first.id, first.Where(), first.want};
}

// A deep copy of a run, as the bytes of its export. Unlike a copy of the state, it shares no buffer
// that a faulty step could write to, and it compares equal to itself where a search holds NaN.
inline std::string Bits(const core::Run& run) {
  format::Encoder encoder;
  format::WriteRun(run, encoder);
  return BytesOf(format::ToExport(encoder.Finish()));
}

inline absl::StatusOr<core::Run> FromBits(std::string bytes) {
  GRADUS_ASSIGN_OR_RETURN(const format::Decoder decoder,
                          format::ReadExport(core::FromString(std::move(bytes))));
  return format::ReadRun(decoder);
}

// Makes an objective from a function of one variable and its derivative.
inline Objective Scalar(const std::function<double(double)>& f,
                        const std::function<double(double)>& slope) {
  return [=](const core::Request& query) {
    return core::Evaluation{.gradient = V({slope(query.point[0])}), .value = f(query.point[0])};
  };
}

// Σ (i + 1)(xᵢ − 1)²/2 + (xᵢ − 1)⁴/4 with its minimum at all ones. The quartic part is left out for
// cg_linear, which asks for products.
inline Objective Bowl(std::string_view method) {
  const double quartic = method == "cg_linear" ? 0 : 1;
  return [quartic](const core::Request& query) {
    std::vector<double> gradient(query.point.size());
    std::vector<double> residuals;
    double value = 0;
    for (size_t i = 0; i < gradient.size(); ++i) {
      const auto curvature = static_cast<double>(i + 1);
      const double e = query.point[i] - (query.want == core::Want::kProduct ? 0 : 1);
      value += curvature * e * e / 2 + quartic * e * e * e * e / 4;
      gradient[i] = curvature * e + quartic * e * e * e;
      residuals.insert(residuals.end(), {std::sqrt(curvature) * e, std::sqrt(0.5) * e * e});
    }
    if (query.want == core::Want::kResiduals)
      return core::Evaluation{.gradient = V(residuals), .request = query.id};
    if (query.want == core::Want::kValue)
      return core::Evaluation{.value = value, .request = query.id};
    return core::Evaluation{.gradient = V(gradient), .value = value};
  };
}

inline core::Evaluation Rosenbrock(const core::Request& query) {
  const double x = query.point[0];
  const double across = query.point[1] - x * x;
  return {.gradient = V({-400 * x * across - 2 * (1 - x), 200 * across}),
          .value = 100 * across * across + (1 - x) * (1 - x)};
}

// Steps until the run stops, `most` times at most, and gives the queries.
inline std::vector<core::Vector> Drive(core::Run& run, const Objective& objective,
                                       int most = 5000) {
  std::vector<core::Vector> queries;
  for (; most > 0 && run.progress().running(); --most) {
    queries.push_back(Asked(run).point);
    Must(run.Step(objective(Asked(run))));
  }
  return queries;
}

}  // namespace gradus::testing

namespace gradus {
using testing::Asked;
using testing::Bits;
using testing::Bowl;
using testing::Drive;
using testing::FromBits;
using testing::Rosenbrock;
}  // namespace gradus
