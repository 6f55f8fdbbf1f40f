#include "gradus/client/cli/commands/objective.h"

#include <absl/cleanup/cleanup.h>
#include <linux/memfd.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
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

// The C library of the engine's wheel is older than its function for this.
int MakeMemoryFile(const char* name) {
  return static_cast<int>(syscall(SYS_memfd_create, name, MFD_CLOEXEC));
}

struct CommandResult {
  int exit_code = 0;
  std::string output;
};

// Runs `command`, with no shell, on `input`, and with `variables` (NAME=value) in its environment.
// It shares our standard error. Failing to start, and death by a signal, are errors.
absl::StatusOr<CommandResult> RunCommand(std::vector<std::string> command, const std::string& input,
                                         std::vector<std::string> variables, const JobPlace& job) {
  // These are files in memory rather than pipes. A command may then read as little and write as
  // much as it likes, and a daemon that it leaves behind holds nothing open that we wait on.
  const int in = MakeMemoryFile("point");
  const int out = MakeMemoryFile("evaluation");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setpgroup(&attributes, job.group);
  if (job.group != 0) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const absl::Cleanup release = [&] {
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(in);
    close(out);
  };
  GRADUS_RETURN_IF_ERROR(WriteFile(PathOf(in), input));
  posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);

  if (!job.folder.empty()) {
    // posix_spawn cannot change the folder under older C libraries. The shell reads none of the
    // words.
    if (command[0].find('/') != std::string::npos)
      command[0] = std::filesystem::absolute(command[0]);
    command.insert(command.begin(), {"/bin/sh", "-c", R"(cd "$0" && exec "$@")", job.folder});
  }
  std::vector<char*> arguments = Pointers(command);
  arguments.push_back(nullptr);
  std::vector<char*> environment = Pointers(variables);
  for (char** variable = environ; *variable != nullptr; ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);

  pid_t child = 0;
  if (const int error = posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(),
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
constexpr int kFirstExitOfOthers = 125;

// Reads a value alone, or residuals or a Jacobian. The server checks their length, and knows which
// of them may be NaN.
absl::StatusOr<TextEvaluation> ParseOutputs(std::string_view text, v1::Want want) {
  GRADUS_ASSIGN_OR_RETURN(const Numbers numbers, ParseNumbers(text));
  const std::vector<double>& values = numbers.values;
  const auto nans = std::ranges::count_if(values, [](double value) { return std::isnan(value); });
  if (nans > 0 && (want == v1::WANT_VALUE || nans == std::ssize(values)))
    return TextEvaluation{.undefined = true};
  if (want != v1::WANT_VALUE)
    return TextEvaluation{.gradient = Eigen::VectorXd::Map(values.data(), std::ssize(values))};
  GRADUS_RETURN_IF_ERROR(numbers.Expect(1, "the value alone"));
  return TextEvaluation{.value = values[0]};
}

}  // namespace

std::string HelpOnCommand() {
  return fmt::format(
      "End with: -- COMMAND [ARGUMENT...]\n"
      "The command reads the point, one number a line, and prints the value and then the "
      "gradient.\n"
      "With --differences it prints the value alone, and for levenberg_marquardt the residuals.\n"
      "A NaN in its output, or exit code {}, means that the objective is undefined there.",
      kUndefinedExit);
}

absl::StatusOr<TextEvaluation> Evaluate(const std::vector<std::string>& command,
                                        const Eigen::VectorXd& point, uint64_t step, v1::Want want,
                                        const JobPlace& job) {
  const std::string wanted =
      want == v1::WANT_VALUE_AND_GRADIENT ? "gradient" : InWords(v1::Want_Name(want), "WANT_");
  GRADUS_ASSIGN_OR_RETURN(
      const CommandResult finished,
      RunCommand(command, FormatVector(point),
                 {fmt::format("GRADUS_STEP={}", step), fmt::format("GRADUS_JOB={}", job.number),
                  "GRADUS_WANT=" + wanted},
                 job));
  const int code = finished.exit_code;
  if (code == kUndefinedExit || (job.errors_fail && code != 0 && code < kFirstExitOfOthers))
    return TextEvaluation{.undefined = true};
  if (code != 0) return core::Error(kCommandFailed, "the command exited with code {}", code);
  auto evaluation = want >= v1::WANT_VALUE
                        ? ParseOutputs(finished.output, want)
                        : ParseEvaluation(finished.output, point.size(), want != v1::WANT_PRODUCT);
  if (evaluation.ok()) return evaluation;
  const bool is_value_alone =
      want < v1::WANT_PRODUCT && ParseOutputs(finished.output, v1::WANT_VALUE).ok();
  return core::Error(
      core::kBadRequest, "the command's output: {}{}", core::Message(evaluation.status()),
      is_value_alone ? ". For a command with no gradient, create the session with --differences"
                     : "");
}

}  // namespace gradus::cli
