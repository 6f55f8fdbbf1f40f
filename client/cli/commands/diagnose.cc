#include <fmt/format.h>

#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {
namespace {

absl::Status ApplySuggestion(const Client& client, const v1::Session& session,
                             const v1::Tuning& suggestion) {
  std::vector<std::string> settings{fmt::format("learning_rate={}", suggestion.learning_rate())};
  if (!session.spec().method().has_gradient_descent())
    settings.push_back(fmt::format("momentum={}", suggestion.momentum()));
  v1::UpdateSessionRequest request;
  request.set_session_id(session.id());
  request.set_session_uid(session.uid());
  GRADUS_RETURN_IF_ERROR(
      Assign(*request.mutable_spec(), MethodName(session.spec()), settings).status());
  return client.Update(request).status();
}

}  // namespace

Action Diagnose(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  const auto* apply =
      command.add_flag("--apply")->description("Set the suggested learning rate and momentum");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id));
    GRADUS_ASSIGN_OR_RETURN(const auto diagnosis, context.client.Diagnose(*id));
    if (context.json) {
      PrintJson(diagnosis);
    } else {
      fmt::print("{}\n", diagnosis.summary());
      if (diagnosis.has_suggestion()) PrintModes({diagnosis.flattest(), diagnosis.stiffest()});
    }
    if (apply->empty()) return absl::OkStatus();
    if (!diagnosis.has_suggestion())
      return absl::FailedPreconditionError("there is no suggestion, so nothing was changed");
    GRADUS_RETURN_IF_ERROR(ApplySuggestion(context.client, session, diagnosis.suggestion()));
    if (!context.json) fmt::print("\nApplied.\n");
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
