
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action Import(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  command.add_option("id", *id, "A name for the new session")->required();
  command.add_option("file,-i,--input", *path, "The export; default: standard input");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const std::string data, ReadFile(*path));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Import(*id, data));
    PrintSession(context, session);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
