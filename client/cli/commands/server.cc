// The commands that show what a server can do, and whether it works.

#include <fmt/ranges.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/demo/demo.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

// Lists the flags of `method` that are true, such as "takes bounds".
std::string DescribeCapabilities(const v1::MethodInfo& method) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::MethodInfo::GetReflection()->ListFields(method, &fields);
  std::vector<std::string> capabilities;
  for (const auto* field : fields) {
    if (field->type() == google::protobuf::FieldDescriptor::TYPE_BOOL)
      capabilities.push_back(InWords(std::string(field->name())));
  }
  return fmt::format("{}", fmt::join(capabilities, ", "));
}

}  // namespace

Action Methods(CLI::App& /*command*/) {
  return [](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const v1::GetServerInfoResponse info, context.client.ServerInfo());
    if (context.json) {
      PrintJson(info);
      return absl::OkStatus();
    }
    // A server of release 0.1 reports none.
    const bool has_capabilities =
        std::ranges::any_of(info.methods(), &v1::MethodInfo::element_wise);
    Table rows;
    for (const v1::MethodInfo& method : info.methods()) {
      rows.push_back({method.name(), method.summary()});
      if (has_capabilities) rows.push_back({"", DescribeCapabilities(method)});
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

Action Health(CLI::App& /*command*/) {
  return [](const Context& context) -> absl::Status {
    GRADUS_RETURN_IF_ERROR(context.client.CheckHealth());
    fmt::print("{}\n", context.json ? R"({"status":"SERVING"})" : "serving");
    return absl::OkStatus();
  };
}

Action Demo(CLI::App& command) {
  const auto fit = std::make_shared<FitOptions>();
  auto* data = command.add_option(
      "--data", fit->path,
      "Fit logistic regression to this CSV file, whose last column is the label");
  command.add_option("--method", fit->method, "For --data")->capture_default_str()->needs(data);
  command.add_option("--set", fit->assignments, "For --data: a hyperparameter, as name=value")
      ->needs(data);
  return [=](const Context& context) { return data->empty() ? Race(context) : Fit(context, *fit); };
}

}  // namespace gradus::cli
