#include "gradus/client/cli/demo/demo.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "gradus/client/cli/demo/logistic.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/options/settings.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

// Gives the value at `x`, and writes the gradient.
using Objective = std::function<double(const Eigen::VectorXd& x, Eigen::VectorXd& gradient)>;

struct Outcome {
  v1::Progress progress;
  Eigen::VectorXd solution;
  double value = 0;  // The objective at the solution.
  double seconds = 0;
};

// Runs a session to its end, showing progress, and leaves nothing on the server.
absl::StatusOr<Outcome> Minimise(const Client& client, v1::SessionSpec spec,
                                 const Eigen::VectorXd& start, const Objective& objective) {
  spec.set_ephemeral(true);
  spec.mutable_ttl()->set_seconds(600);  // This removes it if our process is killed.
  GRADUS_ASSIGN_OR_RETURN(Session session, client.Create(spec, start));
  const absl::Cleanup remove = [&] { client.Delete(session.id()).IgnoreError(); };

  const auto began = std::chrono::steady_clock::now();
  const std::string label = MethodName(spec);
  ProgressLine line;
  Eigen::VectorXd gradient(start.size());
  while (session.running()) {
    if (session.want() == v1::WANT_PRODUCT) {
      return core::Error(core::kBadSetting, "{} is for quadratics only", label);
    }
    const double value = objective(session.point(), gradient);
    GRADUS_RETURN_IF_ERROR(session.Tell(gradient, value));
    line.Show(label, session.progress());
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution());
  return Outcome{session.progress(), solution, objective(solution, gradient), elapsed.count()};
}

constexpr double kRaceTolerance = 1e-4;
constexpr uint64_t kRaceMaxSteps = 10'000;

struct RaceRun {
  std::string method;
  std::vector<std::string> settings;
  Outcome outcome;
};

// The defaults of the element-wise rules suit neural networks, so each is tuned roughly to the
// valley.
std::vector<RaceRun> MethodsToRace() {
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

void PrintRanking(const Context& context, const std::vector<RaceRun>& ranked) {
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
      kRaceTolerance, kRaceMaxSteps);
  PrintTable(rows);
}

}  // namespace

absl::Status Race(const Context& context) {
  std::vector<RaceRun> runs = MethodsToRace();
  for (RaceRun& run : runs) {
    v1::SessionSpec spec;
    GRADUS_RETURN_IF_ERROR(Assign(spec, run.method, run.settings).status());
    spec.mutable_stop()->set_gradient_tolerance(kRaceTolerance);
    spec.mutable_stop()->set_max_steps(kRaceMaxSteps);
    GRADUS_ASSIGN_OR_RETURN(run.outcome,
                            Minimise(context.client, spec, Eigen::Vector2d(-1.2, 1), Rosenbrock));
  }
  std::ranges::sort(runs, {}, [](const RaceRun& run) {
    return std::pair(run.outcome.progress.steps(), run.outcome.value);
  });
  PrintRanking(context, runs);
  return absl::OkStatus();
}

absl::Status Fit(const Context& context, const FitOptions& options) {
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(options.path));
  const absl::StatusOr<Dataset> dataset = ParseDataset(text);
  GRADUS_RETURN_IF_ERROR(WithContext(options.path, dataset.status()));
  const Logistic model(*dataset);

  v1::SessionSpec spec;
  GRADUS_RETURN_IF_ERROR(Assign(spec, options.method, options.assignments).status());
  spec.mutable_stop()->set_gradient_tolerance(1e-8);
  spec.mutable_stop()->set_max_steps(20'000);
  GRADUS_ASSIGN_OR_RETURN(
      const Outcome outcome,
      Minimise(context.client, spec, Eigen::VectorXd::Zero(model.dimension()), std::cref(model)));

  const double accuracy = model.Accuracy(outcome.solution);
  if (context.json) {
    google::protobuf::Struct result;
    auto& fields = *result.mutable_fields();
    fields["rows"].set_number_value(static_cast<double>(dataset->features.rows()));
    fields["value"].set_number_value(outcome.value);
    fields["accuracy"].set_number_value(accuracy);
    fields["progress"] = JsonValue(outcome.progress);
    fields["solution"] = JsonValue(outcome.solution);
    PrintJson(result);
  } else {
    PrintTable({{"data", fmt::format("{} rows, {} features, {} classes", dataset->features.rows(),
                                     dataset->features.cols(), dataset->classes.size())},
                {"method", MethodName(spec)},
                {"state", fmt::format("{} after {} steps", StateName(outcome.progress),
                                      outcome.progress.steps())},
                {"objective", fmt::format("{:.10f}", outcome.value)},
                {"accuracy", fmt::format("{:.1f}% on these rows", 100 * accuracy)}});
  }
  if (outcome.progress.state() == v1::SESSION_STATE_CONVERGED) return absl::OkStatus();
  return core::Error(kNotConverged, "the fit did not converge: {}", outcome.progress.stop_reason());
}

}  // namespace gradus::cli
