#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <functional>

#include "gradus/client/client.h"
#include "gradus/core/base/error.h"

namespace gradus::cli {

// These outcomes arise in the CLI and not in the server. Each has its own exit code.
inline constexpr core::Reason kNotConverged{absl::StatusCode::kAborted, "NOT_CONVERGED"};
inline constexpr core::Reason kNothingToAsk{absl::StatusCode::kFailedPrecondition,
                                            "NOTHING_TO_ASK"};
inline constexpr core::Reason kCommandFailed{absl::StatusCode::kAborted, "COMMAND_FAILED"};
inline constexpr core::Reason kThresholdMissed{absl::StatusCode::kAborted, "THRESHOLD_MISSED"};

// What the options before or after any command say.
struct Context {
  ClientOptions options;
  Client client;
  bool json = false;
  std::vector<std::string> after_dashes;  // The words after "--", which are the command to run.
};

// Each subcommand has a function that declares its arguments on `command` and returns what to do
// once they are parsed.
using Action = std::function<absl::Status(const Context&)>;

// sessions.cc
Action Create(CLI::App& command);
Action List(CLI::App& command);
Action Show(CLI::App& command);
Action Set(CLI::App& command);
Action Delete(CLI::App& command);
Action Fork(CLI::App& command);
Action Export(CLI::App& command);
Action Import(CLI::App& command);
// run.cc
Action Run(CLI::App& command);
Action Work(CLI::App& command);
// record.cc
Action Evaluations(CLI::App& command);
Action Rewind(CLI::App& command);
// check.cc
Action Check(CLI::App& command);
// ask_tell.cc
Action Ask(CLI::App& command);
Action Tell(CLI::App& command);
Action Solution(CLI::App& command);
Action Uncertainty(CLI::App& command);
// progress.cc
Action History(CLI::App& command);
Action Watch(CLI::App& command);
// tuning.cc
Action Diagnose(CLI::App& command);
Action Analyze(CLI::App& command);
// load.cc
Action Load(CLI::App& command);
// server.cc
Action Methods(CLI::App& command);
Action Health(CLI::App& command);
Action Demo(CLI::App& command);

}  // namespace gradus::cli
