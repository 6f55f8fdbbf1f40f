
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action Delete(CLI::App& command) {
  const auto ids = std::make_shared<std::vector<std::string>>();
  command.add_option("id", *ids, "The sessions")->required();
  return [=](const Context& context) -> absl::Status {
    for (const std::string& id : *ids) GRADUS_RETURN_IF_ERROR(context.client.Delete(id));
    if (context.json) PrintJson(v1::DeleteSessionResponse());
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
