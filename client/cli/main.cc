#include <grpc/grpc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <sstream>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/options/session_options.h"

namespace gradus::cli {
namespace {

struct Subcommand {
  const char* name;
  const char* summary;
  Action (*declare)(CLI::App&);
};

constexpr std::array kSubcommands = std::to_array<Subcommand>({
    {"demo", "Race the methods on Rosenbrock's valley, or fit a table of your own", Demo},
    {"methods", "List the methods, what each can do, and their hyperparameters", Methods},
    {"create", "Start a session", Create},
    {"list", "List the sessions", List},
    {"show", "Describe a session", Show},
    {"set", "Change a session's hyperparameters, stop rules or bounds", Set},
    {"delete", "Remove sessions for good", Delete},
    {"run", "Minimise what a command computes; run it again to carry on", Run},
    {"work", "Be one worker of a fleet: run a command for each job of a session", Work},
    {"check", "Compare a command's gradient with differences of its values", Check},
    {"ask", "Print the point to evaluate next", Ask},
    {"tell", "Report the value and the gradient at that point", Tell},
    {"solution", "Print the best point so far", Solution},
    {"uncertainty", "Print a fit's standard errors and correlations", Uncertainty},
    {"evaluations", "Print every evaluation that a session has kept", Evaluations},
    {"rewind", "Take a session back to an earlier step", Rewind},
    {"history", "Print the progress of each step", History},
    {"watch", "Show a run live", Watch},
    {"diagnose", "Say why a run is slow, and what to set instead", Diagnose},
    {"analyze", "Say exactly how momentum behaves on a quadratic", Analyze},
    {"fork", "Copy a session, with other settings if wanted", Fork},
    {"export", "Save a session to a file", Export},
    {"import", "Make a session from such a file", Import},
    {"load", "Measure a server under load", Load},
    {"health", "Exit with 0 if the server is serving", Health},
});

constexpr int kUsageExit = 2;

// docs/cli.md lists these.
int ExitCode(const absl::Status& status) {
  const std::string reason = core::ReasonName(status);
  if (reason == kNotConverged.name) return 8;
  if (reason == kNothingToAsk.name) return 9;
  if (reason == kCommandFailed.name) return 10;
  if (reason == kThresholdMissed.name) return 11;
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return kUsageExit;
    case absl::StatusCode::kNotFound:
      return 3;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kFailedPrecondition:
      return 4;
    case absl::StatusCode::kUnauthenticated:
      return 12;
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kUnavailable:
      return 5;
    case absl::StatusCode::kResourceExhausted:
      return 6;
    case absl::StatusCode::kDataLoss:
      return 7;
    default:
      return 1;
  }
}

// Takes the first word that is not in a comment, so a server's file of one token will do.
absl::Status ReadToken(const std::string& path, std::string& token) {
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  GRADUS_ASSIGN_OR_RETURN(const auto lines, SplitLines(text));
  for (const std::string& line : lines) {
    if (std::istringstream(line) >> token && !token.starts_with('#')) return absl::OkStatus();
  }
  return core::Error(core::kBadRequest, "{} has no token", path);
}

// gRPC's log would only repeat what the status says. The environment is the one way to turn it off
// that every release has. gRPC reads the variable when it starts, and it is then removed so that
// the command of `gradus run` does not inherit it.
void StartGrpcQuietly() {
  constexpr const char* kVerbosity = "GRPC_VERBOSITY";
  if (std::getenv(kVerbosity) != nullptr) return;
  setenv(kVerbosity, "NONE", /*replace=*/0);
  grpc_init();
  unsetenv(kVerbosity);
}

// For every command but `run`, `work` and `check`, the words after "--" are its arguments, even if
// they begin with a dash. Each is marked so that CLI11 cannot take it for an option, and loses the
// mark when it is read.
void AppendPositionals(CLI::App& app, const std::vector<std::string>& after_dashes,
                       std::vector<std::string>& words) {
  constexpr char kMark = '\x01';
  const auto name = std::ranges::find_if(words, [](const std::string& word) {
    return std::ranges::count(kSubcommands, word, &Subcommand::name) > 0;
  });
  if (name == words.end() || *name == "run" || *name == "work" || *name == "check") return;
  for (CLI::Option* option : app.get_subcommand(*name)->get_options()) {
    if (!option->get_positional()) continue;
    option->transform(
        [](const std::string& word) { return word.substr(word.starts_with(kMark) ? 1 : 0); });
  }
  for (const std::string& word : after_dashes) words.push_back(kMark + word);
}

int Main(int argc, char** argv) {
  CLI::App app("The command line of Gradus, an optimiser as a service", "gradus");
  app.set_version_flag("--version", GRADUS_VERSION);
  app.require_subcommand(1)->fallthrough();
  ClientOptions options{.connect_timeout = std::chrono::seconds(1)};
  std::optional<double> wait;
  bool json = false;
  app.add_option(
         "--server", options.address,
         "HOST:PORT, tls://HOST:PORT, unix:PATH or file:DIR; also GRADUS_SERVER (default: " +
             DefaultAddress() + ", or else the default data folder)")
      ->check([](const std::string& address) { return address.empty() ? "it is empty" : ""; });
  app.add_option("--wait", wait,
                 "Seconds to wait for the server (default: 1 at first, 600 once it has answered)")
      ->check(CLI::NonNegativeNumber);
  std::string token_file;
  app.add_option("--token-file", token_file, "A file with the token; or set GRADUS_TOKEN");
  app.add_option("--tls-ca", options.tls_ca,
                 "Use TLS, trusting this authority; also GRADUS_TLS_CA");
  app.add_option("--client-cert", options.client_cert,
                 "A client certificate; also GRADUS_CLIENT_CERT");
  app.add_option("--client-key", options.client_key, "Its key; also GRADUS_CLIENT_KEY");
  app.add_flag("--insecure", options.insecure, "Let the token leave this machine without TLS");
  app.add_flag("--json", json, "Print JSON, for scripts");
  std::map<const CLI::App*, Action> actions;
  for (const Subcommand& subcommand : kSubcommands) {
    CLI::App* command = app.add_subcommand(subcommand.name, subcommand.summary);
    actions[command] = subcommand.declare(*command);
  }
  ReadIntegersInBaseTen(app);
  // CLI11 would hand what follows "--" to the top level, and split a word such as [a,b].
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const std::vector<std::string> after_dashes(std::min(dashes + 1, argv + argc), argv + argc);
  std::vector<std::string> words(argv + 1, dashes);
  AppendPositionals(app, after_dashes, words);
  std::ranges::reverse(words);  // CLI11 takes them last first.
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageExit;
  }

  // A probe of a server's health must not be answered by an engine that it has started itself.
  if (options.address.empty() && app.got_subcommand("health")) options.address = DefaultAddress();
  if (wait) options.connect_timeout = options.retry_timeout = std::chrono::duration<double>(*wait);
  options.on_waiting = [](const absl::Status& why) {
    fmt::print(stderr, "gradus: {}; trying again\n", core::Message(why));
  };
  absl::Status status =
      token_file.empty() ? absl::OkStatus() : ReadToken(token_file, options.token);
  StartGrpcQuietly();
  if (status.ok())
    status = actions[app.get_subcommands()[0]]({options, Client(options), json, after_dashes});
  if (std::fflush(stdout) != 0) status.Update(absl::InternalError("cannot write the output"));
  if (!status.ok()) fmt::print(stderr, "gradus: {}\n", core::Message(status));
  return ExitCode(status);
}

}  // namespace
}  // namespace gradus::cli

int main(int argc, char** argv) {
  try {
    return gradus::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gradus: %s\n", error.what());
    return 1;
  }
}
