
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {

Action Create(CLI::App& command) {
  const auto options = std::make_shared<CreateOptions>();
  const auto creation = std::make_shared<CreationOptions>();
  command.add_option("id", options->id, "A name for the session; without one, the server picks");
  command.add_flag("--resume", options->resume, "Succeed if this same command created it before");
  creation->Declare(command);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, creation->Create(context.client, *options));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session description, context.client.Get(session.id()));
    PrintSession(context, description);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
