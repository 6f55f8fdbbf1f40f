
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/sharing_options.h"

namespace gradus::cli {

Action Ask(CLI::App& command) {
  struct Arguments {
    std::string id;
    std::string path = "-";
    std::string step_path;
    std::optional<Rows> rows;
  };
  const auto arguments = std::make_shared<Arguments>();
  AddId(command, arguments->id);
  AddRows(command, arguments->rows);
  command.add_option("-o,--output", arguments->path,
                     "Where to write the point; default: standard output");
  command.add_option("--step-file", arguments->step_path,
                     "Write the step's number here, for `gradus tell --step`");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(Session session, context.client.Open(arguments->id));
    if (arguments->rows) GRADUS_RETURN_IF_ERROR(session.Refresh(arguments->rows));
    if (!session.running()) {
      return core::Error(kNothingToAsk, "the session has stopped ({}): {}",
                         StateName(session.progress()), session.progress().stop_reason());
    }
    if (!arguments->step_path.empty()) {
      GRADUS_RETURN_IF_ERROR(WriteFile(arguments->step_path, fmt::format("{}\n", session.step())));
    }
    if (!context.json) {
      fmt::print(stderr, "step {} wants the {}\n", session.step(),
                 InWords(v1::Want_Name(session.want()), "WANT_"));
      return WriteFile(arguments->path, FormatVector(session.point()));
    }
    google::protobuf::Struct query;
    (*query.mutable_fields())["step"].set_number_value(static_cast<double>(session.step()));
    (*query.mutable_fields())["want"].set_string_value(v1::Want_Name(session.want()));
    (*query.mutable_fields())["point"] = JsonValue(session.point());
    return WriteFile(arguments->path, JsonText(query) + "\n");
  };
}

}  // namespace gradus::cli
