
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {

Action List(CLI::App& /*command*/) {
  return [](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const auto sessions, context.client.List());
    if (context.json) {
      v1::ListSessionsResponse all;
      all.mutable_sessions()->Assign(sessions.begin(), sessions.end());
      PrintJson(all);
      return absl::OkStatus();
    }
    Table rows{{"ID", "METHOD", "PARAMETERS", "STATE", "STEPS", "VALUE", "MAX|G|"}};
    for (const v1::Session& session : sessions) {
      const v1::Progress& progress = session.progress();
      rows.push_back({session.id(), MethodName(session.spec()), std::to_string(session.dimension()),
                      StateName(progress), std::to_string(progress.steps()),
                      Brief(progress.has_value(), progress.value()),
                      Brief(progress.has_gradient_norm(), progress.gradient_norm())});
    }
    PrintTable(rows);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
