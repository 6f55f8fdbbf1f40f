#include "gradus/server/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <toml++/toml.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <vector>

#include "gradus/server/process.h"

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

// For example, the variable for --max-streams is GRADUS_MAX_STREAMS.
std::string VariableFor(const CLI::Option& option) {
  return "GRADUS_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(option.get_single_name(), {{"-", "_"}}));
}

// CLI11 reads 010 as eight and 0x10 as sixteen. This removes leading zeros, and refuses anything
// but decimal digits, which the unit of a size may follow.
std::string KeepToBaseTen(std::string& text) {
  absl::StripAsciiWhitespace(&text);
  if (text.starts_with('+')) text.erase(0, 1);
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  if (digits == 0 || text.find_first_of("0123456789", digits) != std::string::npos)
    return text + " is not a whole number of 0 or more, in base 10";
  text.erase(0, std::min(text.find_first_not_of('0'), digits - 1));
  return "";
}

void Declare(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default()->multi_option_policy(
      CLI::MultiOptionPolicy::TakeLast);
  app.set_version_flag("--version", GRADUS_VERSION);
  app.add_option("--config")->description("A TOML file of these flags")->type_name("FILE");
  app.footer("Each flag is also a variable: --max-streams is GRADUS_MAX_STREAMS.");

  app.add_option("--listen", flags.listen, "HOST:PORT or unix:PATH");
  auto* postgres = app.add_option("--postgres", flags.postgres,
                                  "Keep the sessions at this URL, which replicas can share");
  app.add_option("--data", flags.data, "Keep the sessions in this folder")->excludes(postgres);
  auto* backup =
      app.add_option("--backup", flags.backup,
                     "Copy the folder's store, in use or not, to this new folder and exit")
          ->excludes(postgres);

  app.add_option_function<std::string>(
      "--attach", [&flags](const std::string& folder) { flags.attach = folder; },
      "Print the address of the server that has this folder, or --data if it is empty, and exit. "
      "If "
      "there is none, start one that leaves when it has no clients");
  auto* check = app.add_flag("--check", flags.check,
                             "Look for damage in the whole store, in use or not, and exit")
                    ->excludes(backup);
  app.add_option("--salvage", flags.salvage,
                 "Copy what is sound in the store to this new folder and exit")
      ->excludes(backup)
      ->excludes(check);

  auto* certificate =
      app.add_option("--tls-cert", flags.tls_cert, "The server's certificate chain, in PEM");
  certificate->needs(
      app.add_option("--tls-key", flags.tls_key, "Its private key")->needs(certificate));
  app.add_option("--tls-client-ca", flags.tls_client_ca,
                 "Require client certificates signed by this authority")
      ->needs(certificate);
  auto* token_file =
      app.add_option("--token-file", flags.token_file,
                     "Require one of its tokens: one a line, then optionally a tenant");
  app.add_option("--tokens", flags.tokens,
                 "The text of such a file; give it as GRADUS_TOKENS, which other users cannot see")
      ->excludes(token_file);
  app.add_option("--allow-group", flags.allow_group,
                 "With no tokens, admit this group of the machine's users, as well as the server's "
                 "own and root");
  app.add_flag("--insecure", flags.insecure,
               "Listen beyond loopback without TLS, and if there are no tokens, admit everyone");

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
  app.add_option_function<int>(
         "--stall-timeout",
         [&limits](int seconds) { limits.stall_timeout = std::chrono::seconds(seconds); },
         "Seconds for which a large upload or reply may stand still")
      ->default_str(std::to_string(limits.stall_timeout.count()))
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

  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT"))
      option->transform(CLI::Validator(KeepToBaseTen, ""));
  }
}

bool PrintsAndExits(const CLI::App& app, const CLI::Option* option) {
  return option == app.get_help_ptr() || option == app.get_version_ptr();
}

void AppendArgument(const CLI::Option& option, const std::string& value,
                    std::vector<std::string>& arguments) {
  if (option.get_expected_min() == 0) {
    arguments.push_back(option.get_name() + "=" + value);
  } else {  // These are two words because CLI11 would give "--name=" the next word as its value.
    arguments.insert(arguments.end(), {option.get_name(), value});
  }
}

// Gives the path of the config file, or an empty string if none is named.
std::string FindConfigPath(int argc, char** argv) {
  std::string path = Variable("GRADUS_CONFIG");
  CLI::App app;
  app.allow_extras()->set_help_flag();
  app.add_option("--config", path)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.parse(argc, argv);
  return path;
}

CLI::ConfigError ErrorAt(const std::string& path, const toml::source_region& place,
                         const std::string& message) {
  return CLI::ConfigError(absl::StrCat(path, ", line ", place.begin.line, ": ", message));
}

toml::table ReadToml(const std::string& path) {
  std::ifstream file(path);
  std::error_code unknown;
  if (!file || std::filesystem::is_directory(path, unknown)) throw CLI::FileError::Missing(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw ErrorAt(path, error.source(),
                  absl::StrCat(std::string(error.description()),
                               ". The file must be TOML in UTF-8, where text and sizes are in "
                               "quotes, as in memory = \"2GiB\""));
  }
}

// A value as it would be typed after its flag, if it is of a type that a flag can have.
std::optional<std::string> AsArgument(const toml::node& value) {
  if (const auto* text = value.as_string()) {
    const std::string& typed = text->get();
    return typed.starts_with("~/") ? Variable("HOME") + typed.substr(1) : typed;
  }
  if (const auto* number = value.as_integer()) return std::to_string(number->get());
  if (const auto* flag = value.as_boolean()) return flag->get() ? "true" : "false";
  return std::nullopt;
}

// Turns each key of the file into arguments. Each value is first tried on a spare set of flags, so
// that an error can name its line.
void AppendConfig(const std::string& path, std::vector<std::string>& arguments) {
  Flags spare;
  CLI::App app;
  Declare(app, spare);
  for (const auto& [key, value] : ReadToml(path)) {
    const std::string name(key.str());
    CLI::Option* option = app.get_option_no_throw("--" + name);
    if (option == nullptr || PrintsAndExits(app, option) || name == "config") {
      throw ErrorAt(path, key.source(),
                    name +
                        " is not a setting; the keys are the flags that --help lists, such as "
                        "max-streams");
    }
    const std::optional<std::string> text = AsArgument(value);
    if (!text || (value.is_boolean() && option->get_expected_min() > 0)) {
      throw ErrorAt(
          path, key.source(),
          name + (option->get_expected_min() > 0 ? " must be text in quotes or a whole number"
                                                 : " must be true or false"));
    }
    try {
      option->add_result(*text)->run_callback();
    } catch (const CLI::ParseError& error) {
      throw ErrorAt(path, key.source(), error.what());
    }
    AppendArgument(*option, *text, arguments);
  }
}

void AppendVariables(const CLI::App& app, std::vector<std::string>& arguments) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string value = Variable(VariableFor(*option));
    if (!value.empty() && !PrintsAndExits(app, option)) AppendArgument(*option, value, arguments);
  }
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags{.data = DefaultDataFolder(), .threads = AvailableCores()};
  // The last quarter is for gRPC, the store and the threads.
  flags.limits.memory_bytes = AvailableMemory() / 2;
  flags.limits.transfer_bytes = AvailableMemory() / 4;
  CLI::App app("Gradus, an optimiser as a service", "gradus-server");
  Declare(app, flags);

  try {
    // The last value of a flag wins, so the three sources are joined in rising order of precedence.
    std::vector<std::string> arguments;
    if (const std::string path = FindConfigPath(argc, argv); !path.empty())
      AppendConfig(path, arguments);
    AppendVariables(app, arguments);
    arguments.insert(arguments.end(), argv + 1, argv + argc);
    std::ranges::reverse(arguments);  // CLI11 takes them last first.
    app.parse(arguments);
    if (flags.attach && !flags.attach->empty()) flags.data = *flags.attach;
    if (flags.data.empty() && (flags.postgres.empty() || flags.attach))
      throw CLI::RequiredError("--data");
    // This is what a shell makes of a variable that has not been set.
    const bool names_tokens = app.count("--token-file") + app.count("--tokens") > 0 ||
                              std::getenv("GRADUS_TOKENS") != nullptr ||
                              std::getenv("GRADUS_TOKEN_FILE") != nullptr;
    if (flags.insecure && names_tokens && flags.tokens.empty() && flags.token_file.empty())
      throw CLI::ValidationError(
          "the tokens are given as empty text, so --insecure would admit everyone");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return flags;
}

}  // namespace gradus::server
