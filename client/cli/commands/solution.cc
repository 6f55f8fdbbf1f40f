
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action Solution(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  AddId(command, *id);
  command.add_option("-o,--output", *path, "Where to write; default: standard output");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, context.client.Open(*id));
    return PrintSolution(context, session, *path);
  };
}

}  // namespace gradus::cli
