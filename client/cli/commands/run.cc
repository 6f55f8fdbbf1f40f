
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/evaluation_text.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/sharing_options.h"
#include "gradus/client/cli/spec_options.h"
#include "gradus/client/cli/subprocess.h"

namespace gradus::cli {
namespace {

// EDOM's number. Shells, `timeout` and container runtimes keep 125 and up for faults of their own.
constexpr int kUndefinedExit = 33;

absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Session& session) {
  const bool product = session.want() == v1::WANT_PRODUCT;
  GRADUS_ASSIGN_OR_RETURN(
      const Finished finished,
      RunCommand(command, FormatVector(session.point()),
                 {fmt::format("GRADUS_STEP={}", session.step()),
                  fmt::format("GRADUS_WANT={}", product ? "product" : "gradient")}));
  if (finished.exit_code == kUndefinedExit) return TextEvaluation{.report = {.failed = true}};
  if (finished.exit_code != 0)
    return core::Error(kCommandFailed, "the command exited with code {}", finished.exit_code);
  auto evaluation = ParseEvaluation(finished.output, session.dimension(), !product);
  GRADUS_RETURN_IF_ERROR(In("the command's output", evaluation.status()));
  return evaluation;
}

absl::Status Drive(const std::vector<std::string>& command, std::optional<double> weight,
                   Session& session) {
  ProgressLine line;
  while (session.running()) {
    absl::StatusOr<TextEvaluation> evaluation = Evaluate(command, session);
    if (!evaluation.ok()) {
      return core::Error(
          kCommandFailed,
          "step {}: {}. The session was told nothing; run again to try the same point",
          session.step(), core::Message(evaluation.status()));
    }
    evaluation->report.weight = weight;
    absl::Status told = session.Tell(evaluation->gradient, evaluation->report);
    for (; ReasonOf(told) == "NO_QUORUM";
         told = session.Tell(evaluation->gradient, evaluation->report)) {
      fmt::print(stderr, "gradus: {}\n", core::Message(told));
    }
    if (absl::IsAborted(told)) {  // Other workers have gone ahead.
      fmt::print(stderr, "gradus: {}\n", core::Message(told));
      told = session.Refresh();
    }
    if (evaluation->report.failed && absl::IsInvalidArgument(told)) {
      return core::Error(
          core::kBadRequest,
          "step {}: the objective is undefined at a point that is not a line search's "
          "trial, so there is nowhere to step back to",
          session.step());
    }
    GRADUS_RETURN_IF_ERROR(In(fmt::format("step {}", session.step()), told));
    line.Show(session.id(), session.progress());
  }
  return absl::OkStatus();
}

}  // namespace

Action Run(CLI::App& command) {
  const auto id = std::make_shared<std::string>();

  const auto creation = std::make_shared<CreationOptions>();
  const auto worker = std::make_shared<WorkerOptions>();
  AddId(command, *id);
  worker->Declare(command);

  creation->Declare(command, "lbfgs");
  command.footer(fmt::format(
      "End with: -- COMMAND [ARGUMENT...]\n"
      "The command reads the point, one number a line, and prints the value and then the "
      "gradient.\n"
      "A NaN in its output, or exit code {}, means that the objective is undefined there.\n"
      "With no session options, ID must exist already.",
      kUndefinedExit));
  return [=](const Context& context) -> absl::Status {
    if (context.after_dashes.empty())
      return core::Error(core::kBadRequest, "name the command to run, after --");
    GRADUS_ASSIGN_OR_RETURN(Session session,
                            creation->given()
                                ? creation->Create(context.client, {.id = *id, .resume = true})
                                : context.client.Open(*id));
    GRADUS_RETURN_IF_ERROR(worker->Join(session));
    GRADUS_RETURN_IF_ERROR(Drive(context.after_dashes, worker->weight, session));
    GRADUS_RETURN_IF_ERROR(PrintSolution(context, session, "-"));
    const v1::Progress& progress = session.progress();
    const std::string ending =
        fmt::format("{} after {} steps, at value {}: {}", StateName(progress), progress.steps(),
                    Brief(progress.has_value(), progress.value()), progress.stop_reason());
    if (progress.state() != v1::SESSION_STATE_CONVERGED)
      return core::MakeError(kNotConverged, ending);
    fmt::print(stderr, "{}\n", ending);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
