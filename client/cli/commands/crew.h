// The workers of one process, each of which claims a job, runs the user's command for it and
// reports.

#pragma once

#include "gradus/client/cli/commands/command.h"

namespace gradus::cli {

struct CrewOptions {
  int jobs = 1;
  double lease_seconds = 15;
  std::string folder;
  std::string template_folder;
  bool keeps_folders = false;
  bool errors_fail = false;
  std::optional<std::string> note;
  const CLI::App* group = nullptr;

  void Declare(CLI::App& command);
  // Whether any of them was on the command line.
  bool given() const { return group->count_all() > 0; }
};

// Works on the session's jobs until it stops, and gives its last progress. It follows the session
// through a rewind. On SIGTERM or SIGINT it gives its jobs back, ends their commands, and dies of
// that signal.
absl::StatusOr<v1::Progress> WorkUntilStopped(const Context& context, const std::string& id,
                                              const CrewOptions& options);

}  // namespace gradus::cli
