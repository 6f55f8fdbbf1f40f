#include "gradus/client/cli/commands/process_group.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>

#include "gradus/client/cli/commands/command.h"

namespace gradus::cli {

absl::StatusOr<std::shared_ptr<ProcessGroup>> ProcessGroup::Start() {
  auto group = std::make_shared<ProcessGroup>();
  std::array<int, 2> ends{};
  int error = pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno;
  if (error == 0) {
    group->pipe_ = ends[1];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    std::array<std::string, 3> words{
        "/bin/sh", "-c",
        fmt::format("trap '' TERM; exec >/dev/null 2>&1; read -r _; kill 0; sleep {}; kill -KILL 0",
                    kGrace.count())};
    std::array<char*, 4> arguments{words[0].data(), words[1].data(), words[2].data()};
    error = posix_spawn(&group->leader_, arguments[0], &actions, &attributes, arguments.data(),
                        environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[0]);
  }
  if (error == 0) return group;
  return core::Error(kCommandFailed, "cannot start /bin/sh to watch over the commands: {}",
                     std::generic_category().message(error));
}

void ProcessGroup::End() {
  if (!has_ended()) close(std::exchange(pipe_, -1));
}

}  // namespace gradus::cli
