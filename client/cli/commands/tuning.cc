// The commands that explain momentum, on a quadratic or in a running session.

#include <fmt/ranges.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/formats/vector_file.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/options/settings.h"
#include "gradus/client/cli/output/print.h"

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
  GRADUS_RETURN_IF_ERROR(WithContext("the curvatures", typed.status()));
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
      rows.push_back({FormatNumber(true, mode.curvature()), std::to_string(step),
                      FormatNumber(true, mode.position(step)),
                      FormatNumber(true, mode.velocity(step))});
    }
  }
  fmt::print("\n");
  PrintTable(rows);
}

// Sets those of the suggested values that the session's method has.
absl::Status ApplySuggestion(const Client& client, const v1::Session& session,
                             const v1::Tuning& suggestion) {
  GRADUS_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, client.ServerInfo());
  std::vector<std::string> settings;
  const v1::MethodInfo method = FindMethodInfo(info, MethodName(session.spec()));
  for (const auto& row : method.hyperparameters()) {
    if (row.name() == "learning_rate")
      settings.push_back(fmt::format("learning_rate={}", suggestion.learning_rate()));
    if (row.name() == "momentum")
      settings.push_back(fmt::format("momentum={}", suggestion.momentum()));
  }
  v1::UpdateSessionRequest request;
  request.set_session_id(session.id());
  request.set_session_uid(session.uid());
  GRADUS_RETURN_IF_ERROR(
      Assign(*request.mutable_spec(), MethodName(session.spec()), settings).status());
  return client.Update(request).status();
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

Action Diagnose(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  const auto* apply =
      command.add_flag("--apply")->description("Set the suggested learning rate and momentum");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id));
    GRADUS_ASSIGN_OR_RETURN(const auto diagnosis, context.client.Diagnose(*id, session.uid()));
    if (context.json) {
      PrintJson(diagnosis);
    } else {
      fmt::print("{}\n", diagnosis.summary());
      if (diagnosis.has_suggestion()) PrintModes({diagnosis.flattest(), diagnosis.stiffest()});
    }
    if (apply->empty()) return absl::OkStatus();
    if (!diagnosis.has_suggestion())
      return absl::FailedPreconditionError("there is no suggestion, so nothing was changed");
    GRADUS_RETURN_IF_ERROR(ApplySuggestion(context.client, session, diagnosis.suggestion()));
    if (!context.json) fmt::print("\nApplied.\n");
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
