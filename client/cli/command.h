#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "gradus/client/client.h"
#include "gradus/core/base/error.h"

namespace gradus::cli {

// Outcomes of the CLI's own, each with an exit code to itself.
inline constexpr core::Reason kNotConverged{absl::StatusCode::kAborted, "NOT_CONVERGED"};
inline constexpr core::Reason kNothingToAsk{absl::StatusCode::kFailedPrecondition,
                                            "NOTHING_TO_ASK"};
inline constexpr core::Reason kCommandFailed{absl::StatusCode::kAborted, "COMMAND_FAILED"};
inline constexpr core::Reason kThresholdMissed{absl::StatusCode::kAborted, "THRESHOLD_MISSED"};

struct Context {
  ClientOptions options;
  Client client;
  bool json = false;
  std::vector<std::string> after_dashes;  // For `run`, word for word.
};

// Each subcommand has a function that declares its arguments on `command` and returns what to do
// once they are parsed.
using Action = std::function<absl::Status(const Context&)>;

Action Methods(CLI::App& command);
Action Create(CLI::App& command);
Action List(CLI::App& command);
Action Show(CLI::App& command);
Action Set(CLI::App& command);
Action Delete(CLI::App& command);
Action Run(CLI::App& command);
Action Ask(CLI::App& command);
Action Tell(CLI::App& command);
Action Solution(CLI::App& command);
Action History(CLI::App& command);
Action Watch(CLI::App& command);
Action Diagnose(CLI::App& command);
Action Analyze(CLI::App& command);
Action Fork(CLI::App& command);
Action Export(CLI::App& command);
Action Import(CLI::App& command);
Action Load(CLI::App& command);
Action Health(CLI::App& command);
Action Demo(CLI::App& command);

// Declares the session's id as the first argument.
inline void AddId(CLI::App& command, std::string& id) {
  command.add_option("id", id, "The session")->required();
}

}  // namespace gradus::cli
