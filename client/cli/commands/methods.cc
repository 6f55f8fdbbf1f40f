#include <fmt/format.h>

#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action Methods(CLI::App& /*command*/) {
  return [](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, context.client.ServerInfo());
    if (context.json) {
      PrintJson(info);
      return absl::OkStatus();
    }
    Table rows;
    for (const v1::MethodInfo& method : info.methods()) {
      rows.push_back({method.name(), method.summary()});
      for (const auto& row : method.hyperparameters()) {
        std::string value =
            row.has_default_value() ? fmt::format("{}", row.default_value()) : "automatic";
        if (row.range() == "true or false") value = row.default_value() != 0 ? "true" : "false";
        rows.push_back({"  " + row.name(), fmt::format("  {:10} {}", value, row.range())});
      }
    }
    PrintTable(rows);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
