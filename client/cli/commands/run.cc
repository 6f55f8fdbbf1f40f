// `gradus run` and `gradus work`, which minimise what another program computes.

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/commands/crew.h"
#include "gradus/client/cli/commands/objective.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

absl::Status StepUntilStopped(const std::vector<std::string>& command, std::optional<double> weight,
                              Session& session) {
  ProgressLine line;
  while (session.running()) {
    absl::StatusOr<TextEvaluation> evaluation =
        Evaluate(command, session.point(), session.step(), session.want());
    if (!evaluation.ok()) {
      return core::Error(
          kCommandFailed,
          "step {}: {}. The session was told nothing; run again to try the same point",
          session.step(), core::Message(evaluation.status()));
    }
    const Report report{
        .value = evaluation->value, .failed = evaluation->undefined, .weight = weight};
    absl::Status told = session.Tell(evaluation->gradient, report);
    for (; ReasonOf(told) == "NO_QUORUM"; told = session.Tell(evaluation->gradient, report)) {
      fmt::print(stderr, "gradus: {}\n", core::Message(told));
    }
    if (absl::IsAborted(told)) {  // Other workers have gone ahead.
      fmt::print(stderr, "gradus: {}\n", core::Message(told));
      told = session.Refresh();
    }
    if (report.failed && absl::IsInvalidArgument(told)) {
      return core::Error(
          core::kBadRequest,
          "step {}: the objective is undefined at a point that is not a line search's "
          "trial, so there is nowhere to step back to",
          session.step());
    }
    GRADUS_RETURN_IF_ERROR(WithContext(fmt::format("step {}", session.step()), told));
    line.Show(session.id(), session.progress());
  }
  return absl::OkStatus();
}

std::string EndingOf(const v1::Progress& progress) {
  return fmt::format("{} after {} steps, at value {}: {}", StateName(progress), progress.steps(),
                     FormatNumber(progress.has_value(), progress.value()), progress.stop_reason());
}

absl::Status CheckHasCommand(const Context& context) {
  if (!context.after_dashes.empty()) return absl::OkStatus();
  return core::Error(core::kBadRequest, "name the command to run, after --");
}

}  // namespace

Action Run(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto creation = std::make_shared<CreationOptions>();
  const auto worker = std::make_shared<WorkerOptions>();
  AddId(command, *id);
  worker->Declare(command);
  const auto crew = std::make_shared<CrewOptions>();
  crew->Declare(command);
  creation->Declare(command, "lbfgs");
  command.footer(HelpOnCommand() + "\nWith no session options, ID must exist already.");
  return [=](const Context& context) -> absl::Status {
    GRADUS_RETURN_IF_ERROR(CheckHasCommand(context));
    GRADUS_ASSIGN_OR_RETURN(Session session,
                            creation->given()
                                ? creation->Create(context.client, {.id = *id, .resume = true})
                                : context.client.Open(*id));
    GRADUS_RETURN_IF_ERROR(worker->Join(session));
    if (crew->given() || session.want() >= v1::WANT_VALUE) {
      GRADUS_RETURN_IF_ERROR(WorkUntilStopped(context, *id, *crew).status());
      GRADUS_ASSIGN_OR_RETURN(session, context.client.Open(*id));
    } else {
      GRADUS_RETURN_IF_ERROR(StepUntilStopped(context.after_dashes, worker->weight, session));
    }
    GRADUS_RETURN_IF_ERROR(PrintSolution(context, session, "-"));
    const v1::Progress& progress = session.progress();
    const std::string ending = EndingOf(progress);
    if (progress.state() != v1::SESSION_STATE_CONVERGED)
      return core::MakeError(kNotConverged, ending);
    fmt::print(stderr, "{}\n", ending);
    return absl::OkStatus();
  };
}

Action Work(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto crew = std::make_shared<CrewOptions>();
  AddId(command, *id);
  crew->Declare(command);
  command.footer(HelpOnCommand());
  return [=](const Context& context) -> absl::Status {
    GRADUS_RETURN_IF_ERROR(CheckHasCommand(context));
    GRADUS_ASSIGN_OR_RETURN(const v1::Progress progress, WorkUntilStopped(context, *id, *crew));
    if (context.json) PrintJson(progress);
    fmt::print(stderr, "{}\n", EndingOf(progress));
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
