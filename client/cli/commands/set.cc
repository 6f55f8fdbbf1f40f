
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {

Action Set(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto settings = std::make_shared<SettingOptions>();
  AddId(command, *id);
  settings->Declare(command, /*can_unset=*/true);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session before, context.client.Get(*id));
    v1::UpdateSessionRequest request;
    request.set_session_id(*id);
    request.set_session_uid(before.uid());
    GRADUS_ASSIGN_OR_RETURN(*request.mutable_update_mask(),
                            settings->Fill(MethodName(before.spec()), *request.mutable_spec()));
    if (request.update_mask().paths().empty()) {
      return core::Error(core::kBadRequest,
                         "nothing to change; `gradus set --help` lists the settings");
    }
    GRADUS_ASSIGN_OR_RETURN(const v1::Session after, context.client.Update(request));
    PrintSession(context, after);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
