#include "gradus/client/engine.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "gradus/client/options.h"

namespace gradus::internal {
namespace {

// Looks beside this program, and then on the PATH.
std::optional<std::string> FindEngine() {
  std::error_code unknown;
  std::vector<std::string> folders =
      absl::StrSplit(FromEnvironment("PATH"), ':', absl::SkipEmpty());
  folders.insert(folders.begin(),
                 std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path());
  for (const std::string& folder : folders) {
    if (std::string path = folder + "/gradus-server"; access(path.c_str(), X_OK) == 0) return path;
  }
  return std::nullopt;
}

bool IsDefaultPortClosed() {
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(kDefaultPort), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool is_closed =
      connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
      errno != EINTR;
  close(probe);
  return is_closed;
}

struct Ending {
  std::string output;  // It has standard error too.
  int status = 0;
};

absl::StatusOr<Ending> RunToEnd(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&files, ends[1], output);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  Ending ending;
  std::array<char, 1024> piece{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(ends[0], piece.data(), piece.size()))) > 0;)
    ending.output.append(piece.data(), size);
  close(ends[0]);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run " + command[0]);
  TEMP_FAILURE_RETRY(waitpid(child, &ending.status, 0));
  return ending;
}

}  // namespace

std::optional<std::string> FolderOf(const std::string& address) {
  constexpr std::string_view kScheme = "file:";
  if (address.empty() && IsDefaultPortClosed() && FindEngine()) return "";
  if (!address.starts_with(kScheme)) return std::nullopt;
  std::string folder = address.substr(kScheme.size());
  // A shell leaves a tilde alone in the middle of a word.
  if (folder == "~" || folder.starts_with("~/")) folder.replace(0, 1, FromEnvironment("HOME", "~"));
  std::error_code unknown;
  return (std::filesystem::current_path(unknown) / folder).string();
}

absl::StatusOr<Attachment> Attach(const std::string& folder) {
  constexpr std::string_view kListening = "listening on ";
  const std::optional<std::string> engine = FindEngine();
  if (!engine) {
    return absl::FailedPreconditionError(
        "a file: address needs the engine; install gradus-engine, or put gradus-server on the "
        "PATH");
  }
  const absl::StatusOr<Ending> ending = RunToEnd({*engine, "--attach", folder});
  if (!ending.ok()) return ending.status();
  const std::vector<std::string> lines = absl::StrSplit(ending->output, '\n', absl::SkipEmpty());
  const auto found = std::ranges::find_if(
      lines, [&](const std::string& line) { return line.starts_with(kListening); });
  if (lines.end() - found > 1)
    return Attachment{found->substr(kListening.size()),
                      absl::StrJoin(found + 1, lines.end(), "\n")};
  const std::string cause = absl::StrJoin(lines, " ");
  if (WIFSIGNALED(ending->status)) return absl::UnavailableError(*engine + " was killed");
  switch (WEXITSTATUS(ending->status)) {
    case 1:
      return absl::FailedPreconditionError(cause);
    case EX_TEMPFAIL:
      return absl::UnavailableError(cause);
    default:
      return absl::FailedPreconditionError(*engine + " cannot serve as an engine: " + cause);
  }
}

}  // namespace gradus::internal
