#include "gradus/client/cli/command.h"

namespace gradus::cli {

Action Health(CLI::App& /*command*/) {
  return [](const Context& context) -> absl::Status {
    GRADUS_RETURN_IF_ERROR(context.client.CheckHealth());
    fmt::print("{}\n", context.json ? R"({"status":"SERVING"})" : "serving");
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
