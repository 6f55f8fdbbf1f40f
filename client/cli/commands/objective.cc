#include "gradus/client/cli/commands/objective.h"

#include <absl/cleanup/cleanup.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"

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

}  // namespace

std::string HelpOnCommand() {
  return fmt::format(
      "End with: -- COMMAND [ARGUMENT...]\n"
      "The command reads the point, one number a line, and prints the value and then the "
      "gradient.\n"
      "A NaN in its output, or exit code {}, means that the objective is undefined there.",
      kUndefinedExit);
}

absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Eigen::VectorXd& point, uint64_t step,
                                        v1::Want want) {
  const bool product = want == v1::WANT_PRODUCT;
  GRADUS_ASSIGN_OR_RETURN(
      const CommandResult finished,
      RunCommand(command, FormatVector(point),
                 {fmt::format("GRADUS_STEP={}", step),
                  fmt::format("GRADUS_WANT={}", product ? "product" : "gradient")}));
  if (finished.exit_code == kUndefinedExit) return TextEvaluation{.undefined = true};
  if (finished.exit_code != 0)
    return core::Error(kCommandFailed, "the command exited with code {}", finished.exit_code);
  auto evaluation = ParseEvaluation(finished.output, point.size(), !product);
  GRADUS_RETURN_IF_ERROR(WithContext("the command's output", evaluation.status()));
  return evaluation;
}

}  // namespace gradus::cli
