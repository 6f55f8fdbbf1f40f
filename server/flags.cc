#include "gradus/server/flags.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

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

void Declare(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default()->multi_option_policy(
      CLI::MultiOptionPolicy::TakeLast);
  app.set_version_flag("--version", GRADUS_VERSION);
  app.set_config("--config", "", "A TOML file of these flags")->envname("GRADUS_CONFIG");
  app.allow_config_extras(CLI::config_extras_mode::error);
  app.add_option("--listen", flags.listen, "HOST:PORT on loopback, or unix:PATH")
      ->envname("GRADUS_LISTEN");
  app.add_option("--data", flags.data, "The folder that holds the sessions")
      ->envname("GRADUS_DATA")
      ->required(flags.data.empty());
  app.add_option("--backup", flags.backup,
                 "Copy the store, in use or not, to this new folder and exit")
      ->envname("GRADUS_BACKUP");
  app.add_option("--memory", flags.limits.memory_bytes, "For all sessions together, such as 8GiB")
      ->envname("GRADUS_MEMORY")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description("SIZE"));
  app.add_option("--max-dimension", flags.limits.max_dimension, "Parameters in one session")
      ->envname("GRADUS_MAX_DIMENSION")
      ->check(CLI::Range(size_t{1}, core::kMaxDimension));
  app.add_option("--log-level", flags.log_level, "The least that is logged")
      ->envname("GRADUS_LOG_LEVEL")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags{.data = DefaultDataFolder()};
  flags.limits.memory_bytes =
      static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE) / 2);
  CLI::App app("Gradus, an optimiser as a service", "gradus-server");
  Declare(app, flags);

  // CLI11 lets the file outrank the environment, and drops a bad variable in silence. As arguments
  // ahead of the real ones, variables have neither fault. It takes arguments last first.
  std::vector<std::string> arguments(std::reverse_iterator(argv + argc),
                                     std::reverse_iterator(argv + 1));
  for (const CLI::Option* option : app.get_options()) {
    const std::string value = Variable(option->get_envname());
    if (!value.empty()) arguments.push_back(option->get_name() + "=" + value);
  }
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return flags;
}

}  // namespace gradus::server
