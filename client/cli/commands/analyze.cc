#include <fmt/format.h>

#include "gradus/client/cli/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {
namespace {

struct AnalyzeArguments {
  std::vector<std::string> curvatures;
  std::string file;
  std::string matrix;
  std::optional<double> learning_rate;
  std::optional<double> momentum;
  std::optional<double> tolerance;
  bool nesterov = false;
  int steps = 0;
};

absl::StatusOr<v1::AnalyzeMomentumRequest> RequestFrom(const AnalyzeArguments& arguments) {
  v1::AnalyzeMomentumRequest request;
  const auto typed = ParseNumbers(fmt::format("{}", fmt::join(arguments.curvatures, " ")));
  GRADUS_RETURN_IF_ERROR(In("the curvatures", typed.status()));
  request.mutable_curvatures()->Assign(typed->values.begin(), typed->values.end());
  if (!arguments.file.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd values, ReadVector(arguments.file));
    request.mutable_curvatures()->Add(values.begin(), values.end());
  }
  if (!arguments.matrix.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd values, ReadVector(arguments.matrix));
    request.mutable_matrix()->mutable_values()->Assign(values.begin(), values.end());
  }
  if (arguments.learning_rate) request.set_learning_rate(*arguments.learning_rate);
  if (arguments.momentum) request.set_momentum(*arguments.momentum);
  if (arguments.tolerance) request.set_tolerance(*arguments.tolerance);
  request.set_nesterov(arguments.nesterov);
  request.set_trajectory_steps(arguments.steps);
  return request;
}

void PrintTrajectories(const v1::AnalyzeMomentumResponse& report) {
  Table rows{{"CURVATURE", "STEP", "POSITION", "VELOCITY"}};
  for (const v1::Mode& mode : report.modes()) {
    for (int step = 0; step < mode.position_size(); ++step) {
      rows.push_back({Brief(true, mode.curvature()), std::to_string(step),
                      Brief(true, mode.position(step)), Brief(true, mode.velocity(step))});
    }
  }
  fmt::print("\n");
  PrintTable(rows);
}

}  // namespace

Action Analyze(CLI::App& command) {
  const auto arguments = std::make_shared<AnalyzeArguments>();
  command.add_option("curvature,--curvatures", arguments->curvatures,
                     "The eigenvalues of the quadratic");
  command.add_option("--file", arguments->file, "A file of eigenvalues");
  command.add_option("--matrix", arguments->matrix,
                     "A file with the symmetric matrix itself, row by row");
  command.add_option("--learning-rate", arguments->learning_rate, "Default: the best");
  command.add_option("--momentum", arguments->momentum, "Default: the best; 0 is gradient descent");
  command.add_flag("--nesterov", arguments->nesterov, "Nesterov's method, not heavy ball");
  command.add_option("--tolerance", arguments->tolerance,
                     "For the steps needed, as a share of the starting error; default 1e-6");
  command
      .add_option("--steps", arguments->steps, "Print each mode's trajectory for this many steps")
      ->check(CLI::NonNegativeNumber);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const auto request, RequestFrom(*arguments));
    GRADUS_ASSIGN_OR_RETURN(const auto report, context.client.AnalyzeMomentum(request));
    if (context.json) {
      PrintJson(report);
      return absl::OkStatus();
    }
    const auto pair = [](const v1::Tuning& tuning) {
      return fmt::format("learning rate {:.6g}, momentum {:.6g}: rate {:.6g}",
                         tuning.learning_rate(), tuning.momentum(), tuning.rate());
    };
    PrintTable(
        {{"analysed", pair(report.analysed())},
         {"best", pair(report.best())},
         {"stable below", fmt::format("learning rate {:.6g}", report.max_stable_learning_rate())},
         {"steps needed", report.has_steps_needed() ? std::to_string(report.steps_needed())
                                                    : "it does not converge"}});
    PrintModes({report.modes().begin(), report.modes().end()});
    if (arguments->steps > 0) PrintTrajectories(report);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
