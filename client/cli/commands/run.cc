// `gradus run`, which minimises what another program computes.

#include <absl/cleanup/cleanup.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size());
  for (std::string& word : words) pointers.push_back(word.data());
  return pointers;
}

std::string PathOf(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

struct CommandResult {
  int exit_code = 0;
  std::string output;
};

// Runs `command`, with no shell, on `input`, and with `variables` (NAME=value) in its environment.
// It shares our standard error. Failing to start, and death by a signal, are errors.
absl::StatusOr<CommandResult> RunCommand(std::vector<std::string> command, const std::string& input,
                                         std::vector<std::string> variables) {
  // These are files in memory rather than pipes. A command may then read as little and write as
  // much as it likes, and a daemon that it leaves behind holds nothing open that we wait on.
  const int in = memfd_create("point", MFD_CLOEXEC);
  const int out = memfd_create("evaluation", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup release = [&] {
    posix_spawn_file_actions_destroy(&actions);
    close(in);
    close(out);
  };
  GRADUS_RETURN_IF_ERROR(WriteFile(PathOf(in), input));
  posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);

  std::vector<char*> arguments = Pointers(command);
  arguments.push_back(nullptr);
  std::vector<char*> environment = Pointers(variables);
  for (char** variable = environ; *variable != nullptr; ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);

  pid_t child = 0;
  if (const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(),
                                     environment.data())) {
    return core::Error(kCommandFailed, "cannot start {}: {}", core::Quote(command[0]),
                       std::generic_category().message(error));
  }
  int ending = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &ending, 0)) < 0) {
    return core::Error(kCommandFailed, "cannot tell how the command ended: {}",
                       std::generic_category().message(errno));
  }
  if (WIFSIGNALED(ending)) {
    return core::Error(kCommandFailed, "the command was ended by signal {} ({})", WTERMSIG(ending),
                       strsignal(WTERMSIG(ending)));
  }
  GRADUS_ASSIGN_OR_RETURN(std::string output, ReadFile(PathOf(out)));
  return CommandResult{.exit_code = WEXITSTATUS(ending), .output = std::move(output)};
}

// The exit code by which a command says that the objective is undefined. It is the number of EDOM.
// Shells, `timeout` and container runtimes keep 125 and up for failures of their own.
constexpr int kUndefinedExit = 33;

absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Session& session) {
  const bool product = session.want() == v1::WANT_PRODUCT;
  GRADUS_ASSIGN_OR_RETURN(
      const CommandResult finished,
      RunCommand(command, FormatVector(session.point()),
                 {fmt::format("GRADUS_STEP={}", session.step()),
                  fmt::format("GRADUS_WANT={}", product ? "product" : "gradient")}));
  if (finished.exit_code == kUndefinedExit) return TextEvaluation{.undefined = true};
  if (finished.exit_code != 0)
    return core::Error(kCommandFailed, "the command exited with code {}", finished.exit_code);
  auto evaluation = ParseEvaluation(finished.output, session.dimension(), !product);
  GRADUS_RETURN_IF_ERROR(WithContext("the command's output", evaluation.status()));
  return evaluation;
}

absl::Status StepUntilStopped(const std::vector<std::string>& command, std::optional<double> weight,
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
    GRADUS_RETURN_IF_ERROR(StepUntilStopped(context.after_dashes, worker->weight, session));
    GRADUS_RETURN_IF_ERROR(PrintSolution(context, session, "-"));
    const v1::Progress& progress = session.progress();
    const std::string ending =
        fmt::format("{} after {} steps, at value {}: {}", StateName(progress), progress.steps(),
                    FormatNumber(progress.has_value(), progress.value()), progress.stop_reason());
    if (progress.state() != v1::SESSION_STATE_CONVERGED)
      return core::MakeError(kNotConverged, ending);
    fmt::print(stderr, "{}\n", ending);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
