
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {

Action Fork(CLI::App& command) {
  const auto request = std::make_shared<v1::ForkSessionRequest>();
  const auto settings = std::make_shared<SettingOptions>();
  AddId(command, *request->mutable_session_id());
  command.add_option("new-id", *request->mutable_new_session_id(), "A name for the copy")
      ->required();
  settings->Declare(command, /*can_unset=*/true);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session parent, context.client.Get(request->session_id()));
    GRADUS_ASSIGN_OR_RETURN(*request->mutable_update_mask(),
                            settings->Fill(MethodName(parent.spec()), *request->mutable_spec()));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session copy, context.client.Fork(*request));
    PrintSession(context, copy);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
