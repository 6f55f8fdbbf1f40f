#include "gradus/client/cli/demo/race.h"

#include <fmt/format.h>

#include "gradus/client/cli/demo/minimise.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {
namespace {

constexpr double kFinishLine = 1e-4;
constexpr uint64_t kMostSteps = 10'000;

struct Entrant {
  std::string method;
  std::vector<std::string> settings;
  Outcome outcome;
};

// The defaults of the element-wise rules suit neural networks, so each is tuned roughly to the
// valley.
std::vector<Entrant> Entrants() {
  return {{"gradient_descent", {"learning_rate=0.0018"}},
          {"momentum", {"learning_rate=0.001", "momentum=0.95"}},
          {"nesterov", {"learning_rate=0.0007", "momentum=0.97"}},
          {"adagrad", {"learning_rate=2"}},
          {"rmsprop", {"learning_rate=0.001"}},
          {"adadelta", {}},
          {"adam", {"learning_rate=0.5"}},
          {"sgd_hd", {"hyper_learning_rate=1e-8"}},
          {"sgdn_hd", {"learning_rate=0.0005", "hyper_learning_rate=1e-9"}},
          {"adam_hd", {"learning_rate=0.1", "hyper_learning_rate=1e-4"}},
          {"steepest_descent", {}},
          {"cg_fletcher_reeves", {}},
          {"cg_polak_ribiere", {}},
          {"lbfgs", {}}};
}

double Rosenbrock(const Eigen::VectorXd& x, Eigen::VectorXd& gradient) {
  const double across = x[1] - x[0] * x[0];
  const double along = 1 - x[0];
  gradient << -400 * x[0] * across - 2 * along, 200 * across;
  return 100 * across * across + along * along;
}

void PrintRanking(const Context& context, const std::vector<Entrant>& ranked) {
  Table rows{{"METHOD", "STATE", "STEPS", "VALUE", "X", "Y", "US/STEP", "SETTINGS"}};
  google::protobuf::ListValue results;
  for (const auto& [method, settings, outcome] : ranked) {
    const uint64_t steps = outcome.progress.steps();
    rows.push_back({method, StateName(outcome.progress), std::to_string(steps),
                    fmt::format("{:.1e}", outcome.value),
                    fmt::format("{:.5f}", outcome.solution[0]),
                    fmt::format("{:.5f}", outcome.solution[1]),
                    fmt::format("{:.0f}", 1e6 * outcome.seconds / static_cast<double>(steps)),
                    fmt::format("{}", fmt::join(settings, " "))});
    auto& result = *results.add_values()->mutable_struct_value()->mutable_fields();
    result["method"].set_string_value(method);
    result["progress"] = JsonValue(outcome.progress);
    result["solution"] = JsonValue(outcome.solution);
    result["value"].set_number_value(outcome.value);
  }
  if (context.json) {
    PrintJson(results);
    return;
  }
  fmt::print(
      "Rosenbrock's valley from (-1.2, 1) to its floor at (1, 1), until max|g| <= {} or {} "
      "steps\n\n",
      kFinishLine, kMostSteps);
  PrintTable(rows);
}

}  // namespace

absl::Status Race(const Context& context) {
  std::vector<Entrant> entrants = Entrants();
  for (Entrant& entrant : entrants) {
    v1::SessionSpec spec;
    GRADUS_RETURN_IF_ERROR(Assign(spec, entrant.method, entrant.settings).status());
    spec.mutable_stop()->set_gradient_tolerance(kFinishLine);
    spec.mutable_stop()->set_max_steps(kMostSteps);
    GRADUS_ASSIGN_OR_RETURN(entrant.outcome,
                            Minimise(context.client, spec, Eigen::Vector2d(-1.2, 1), Rosenbrock));
  }
  std::ranges::sort(entrants, {}, [](const Entrant& entrant) {
    return std::pair(entrant.outcome.progress.steps(), entrant.outcome.value);
  });
  PrintRanking(context, entrants);
  return absl::OkStatus();
}

}  // namespace gradus::cli
