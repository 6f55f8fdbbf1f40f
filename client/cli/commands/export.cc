#include <unistd.h>

#include "gradus/client/cli/command.h"
#include "gradus/client/cli/formats/files.h"

namespace gradus::cli {

Action Export(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  AddId(command, *id);
  command.add_option("file,-o,--output", *path, "Where to write; default: standard output");
  return [=](const Context& context) -> absl::Status {
    if (*path == "-" && isatty(STDOUT_FILENO) != 0) {
      return core::Error(core::kBadRequest, "an export is binary; name a file for it");
    }
    GRADUS_ASSIGN_OR_RETURN(const std::string data, context.client.Export(*id));
    return WriteFile(*path, data);
  };
}

}  // namespace gradus::cli
