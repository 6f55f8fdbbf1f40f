#pragma once

#include <functional>
#include <vector>

#include "gradus/tests/support/checks.h"

namespace gradus::testing {

using Objective = std::function<core::Evaluation(const core::Query&)>;

// From a function of one variable and its derivative.
inline Objective Scalar(const std::function<double(double)>& f,
                        const std::function<double(double)>& slope) {
  return [=](const core::Query& query) {
    return core::Evaluation{.gradient = V({slope(query.point[0])}), .value = f(query.point[0])};
  };
}

// Σ (i + 1)(xᵢ − 1)²/2 + (xᵢ − 1)⁴/4 with its minimum at all ones. The quartic part is left out for
// cg_linear, which asks for products.
inline Objective Bowl(std::string_view method) {
  const double quartic = method == "cg_linear" ? 0 : 1;
  return [quartic](const core::Query& query) {
    std::vector<double> gradient(query.point.size());
    double value = 0;
    for (size_t i = 0; i < gradient.size(); ++i) {
      const auto curvature = static_cast<double>(i + 1);
      const double e = query.point[i] - (query.want == core::Want::kProduct ? 0 : 1);
      value += curvature * e * e / 2 + quartic * e * e * e * e / 4;
      gradient[i] = curvature * e + quartic * e * e * e;
    }
    return core::Evaluation{.gradient = V(gradient), .value = value};
  };
}

inline core::Evaluation Rosenbrock(const core::Query& query) {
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
    queries.push_back(run.Ask().point);
    Must(run.Step(objective(run.Ask())));
  }
  return queries;
}

}  // namespace gradus::testing

namespace gradus {
using testing::Bowl;
using testing::Drive;
using testing::Rosenbrock;
}  // namespace gradus
