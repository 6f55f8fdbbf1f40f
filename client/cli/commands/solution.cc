
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/sharing_options.h"

namespace gradus::cli {

Action Solution(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  const auto rows = std::make_shared<std::optional<Rows>>();
  AddId(command, *id);
  AddRows(command, *rows);
  command.add_option("-o,--output", *path, "Where to write; default: standard output");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, context.client.Open(*id));
    return PrintSolution(context, session, *path, *rows);
  };
}

}  // namespace gradus::cli
