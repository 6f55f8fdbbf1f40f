#include "gradus/server/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "gradus/server/machine.h"

namespace gradus::server {
namespace {

std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string DefaultDataFolder() {
  if (const std::string state = Variable("XDG_STATE_HOME"); state.starts_with('/'))
    return state + "/gradus";
  const std::string home = Variable("HOME");
  return home.empty() ? "" : home + "/.local/state/gradus";
}

// --max-streams is GRADUS_MAX_STREAMS.
std::string VariableFor(const CLI::Option& option) {
  return "GRADUS_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(option.get_single_name(), {{"-", "_"}}));
}

void Declare(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default()->multi_option_policy(
      CLI::MultiOptionPolicy::TakeLast);
  app.set_version_flag("--version", GRADUS_VERSION);
  app.set_config("--config", "", "A TOML file of these flags");
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.footer("Each flag is also a variable: --max-streams is GRADUS_MAX_STREAMS.");

  app.add_option("--listen", flags.listen, "HOST:PORT or unix:PATH");
  auto* postgres = app.add_option("--postgres", flags.postgres,
                                  "Keep the sessions at this URL, which replicas can share");
  app.add_option("--data", flags.data, "Keep the sessions in this folder")->excludes(postgres);
  app.add_option("--backup", flags.backup,
                 "Copy the folder's store, in use or not, to this new folder and exit")
      ->excludes(postgres);

  auto* certificate =
      app.add_option("--tls-cert", flags.tls_cert, "The server's certificate chain, in PEM");
  certificate->needs(
      app.add_option("--tls-key", flags.tls_key, "Its private key")->needs(certificate));
  app.add_option("--tls-client-ca", flags.tls_client_ca,
                 "Require client certificates signed by this authority")
      ->needs(certificate);
  app.add_option("--token-file", flags.token_file,
                 "Require one of its tokens: one a line, then optionally a tenant");
  app.add_flag("--insecure", flags.insecure,
               "Listen beyond loopback without TLS and authentication");

  session::Limits& limits = flags.limits;
  const auto size = CLI::AsSizeValue(/*kb_is_1000=*/true).description("SIZE");
  const auto from_one_to = [](size_t most) { return CLI::Range(size_t{1}, most).description(""); };
  app.add_option("--memory", limits.memory_bytes, "For all sessions together, such as 8GiB")
      ->transform(size)
      ->check(from_one_to(SIZE_MAX / 4));
  app.add_option("--transfer-memory", limits.transfer_bytes,
                 "For large vectors on their way in or out")
      ->transform(size)
      ->check(from_one_to(SIZE_MAX / 4));
  app.add_option("--max-message", limits.max_message_bytes, "The size of one request message")
      ->transform(size)
      ->check(from_one_to(INT32_MAX));
  app.add_option("--max-dimension", limits.max_dimension, "Parameters in one session")
      ->check(from_one_to(core::kMaxDimension));
  app.add_option("--max-sessions", limits.max_sessions, "Of all tenants together")
      ->check(from_one_to(INT64_MAX));
  app.add_option("--max-streams", limits.max_streams, "Calls and streams open at once")
      ->check(from_one_to(INT32_MAX));
  app.add_option("--threads", flags.threads, "That a large step may use")->check(from_one_to(1024));

  app.add_option("--health", flags.health,
                 "Also answer health checks, and nothing else, without TLS at this HOST:PORT");
  app.add_option("--metrics", flags.metrics, "Serve Prometheus metrics at this HOST:PORT");
  app.add_option("--log-level", flags.log_level, "The least that is logged")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  app.add_option("--log-format", flags.log_format, "Of the log")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_option("--drain", flags.drain_seconds,
                 "Seconds to go on serving after SIGTERM, while reporting unhealthy")
      ->check(CLI::NonNegativeNumber);
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags{.data = DefaultDataFolder(), .threads = AvailableCores()};
  // The last quarter is for gRPC, the store and the threads.
  flags.limits.memory_bytes = AvailableMemory() / 2;
  flags.limits.transfer_bytes = AvailableMemory() / 4;
  CLI::App app("Gradus, an optimiser as a service", "gradus-server");
  Declare(app, flags);

  // CLI11 lets the file outrank the environment, and drops a bad variable in silence. As arguments
  // ahead of the real ones, variables have neither fault. It takes arguments last first.
  std::vector<std::string> arguments(std::reverse_iterator(argv + argc),
                                     std::reverse_iterator(argv + 1));
  for (const CLI::Option* option : app.get_options()) {
    const std::string value = Variable(VariableFor(*option));
    if (!value.empty() && option != app.get_help_ptr() && option != app.get_version_ptr())
      arguments.push_back(option->get_name() + "=" + value);
  }
  try {
    app.parse(arguments);
    if (flags.data.empty() && flags.postgres.empty()) throw CLI::RequiredError("--data");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return flags;
}

}  // namespace gradus::server
