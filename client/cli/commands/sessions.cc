// The commands that make, describe, change, copy and remove sessions.

#include <unistd.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

void AddObjectiveChanged(CLI::App& command, bool& changed) {
  command.add_flag("--objective-changed", changed,
                   "Forget the values, keep the curvature, and evaluate again at the solution");
}

}  // namespace

Action Create(CLI::App& command) {
  const auto options = std::make_shared<CreateOptions>();
  const auto creation = std::make_shared<CreationOptions>();
  command.add_option("id,--id", options->id,
                     "A name for the session; without one, the server picks");
  command.add_flag("--resume", options->resume, "Succeed if this same command created it before");
  creation->Declare(command);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, creation->Create(context.client, *options));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session description,
                            context.client.Get(session.id(), session.uid()));
    PrintSession(context, description);
    return absl::OkStatus();
  };
}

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
                      FormatNumber(progress.has_value(), progress.value()),
                      FormatNumber(progress.has_gradient_norm(), progress.gradient_norm())});
    }
    PrintTable(rows);
    return absl::OkStatus();
  };
}

Action Show(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id));
    PrintSession(context, session);
    return absl::OkStatus();
  };
}

Action Set(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto settings = std::make_shared<SettingOptions>();
  AddId(command, *id);
  settings->Declare(command, /*can_unset=*/true);
  const auto objective_changed = std::make_shared<bool>();
  AddObjectiveChanged(command, *objective_changed);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session before, context.client.Get(*id));
    v1::UpdateSessionRequest request;
    request.set_session_id(*id);
    request.set_session_uid(before.uid());
    request.set_objective_changed(*objective_changed);
    GRADUS_ASSIGN_OR_RETURN(*request.mutable_update_mask(),
                            settings->Fill(MethodName(before.spec()), *request.mutable_spec()));
    if (request.update_mask().paths().empty() && !*objective_changed) {
      return core::Error(core::kBadRequest,
                         "nothing to change; `gradus set --help` lists the settings");
    }
    GRADUS_ASSIGN_OR_RETURN(const v1::Session after, context.client.Update(request));
    PrintSession(context, after);
    return absl::OkStatus();
  };
}

Action Delete(CLI::App& command) {
  const auto ids = std::make_shared<std::vector<std::string>>();
  command.add_option("id,--id", *ids, "The sessions")->required();
  return [=](const Context& context) -> absl::Status {
    for (const std::string& id : *ids) GRADUS_RETURN_IF_ERROR(context.client.Delete(id));
    if (context.json) PrintJson(v1::DeleteSessionResponse());
    return absl::OkStatus();
  };
}

Action Fork(CLI::App& command) {
  const auto request = std::make_shared<v1::ForkSessionRequest>();
  const auto settings = std::make_shared<SettingOptions>();
  AddId(command, *request->mutable_session_id());
  command.add_option("new-id,--new-id", *request->mutable_new_session_id(), "A name for the copy")
      ->required();
  command.add_option_function<uint64_t>(
      "--at-step", [request](uint64_t step) { request->set_at_step(step); },
      "Copy it as it stood after this many steps; 0 is the start");
  settings->Declare(command, /*can_unset=*/true);
  const auto objective_changed = std::make_shared<bool>();
  AddObjectiveChanged(command, *objective_changed);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session parent, context.client.Get(request->session_id()));
    request->set_session_uid(parent.uid());
    request->set_objective_changed(*objective_changed);
    GRADUS_ASSIGN_OR_RETURN(*request->mutable_update_mask(),
                            settings->Fill(MethodName(parent.spec()), *request->mutable_spec()));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session copy, context.client.Fork(*request));
    PrintSession(context, copy);
    return absl::OkStatus();
  };
}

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

Action Import(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  command.add_option("id,--id", *id, "A name for the new session")->required();
  command.add_option("file,-i,--input", *path, "The export; default: standard input");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const std::string data, ReadFile(*path));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Import(*id, data));
    PrintSession(context, session);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
