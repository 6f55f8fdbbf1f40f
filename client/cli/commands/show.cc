
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action Show(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id));
    PrintSession(context, session);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
