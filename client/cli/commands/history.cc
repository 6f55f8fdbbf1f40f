#include <fmt/format.h>

#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {
namespace {

void PrintHistoryRow(bool csv, const std::array<std::string, 6>& cells) {
  if (csv) {
    fmt::print("{}\n", fmt::join(cells, ","));
  } else {
    fmt::print("{:>8}  {:>10}  {:>13}  {:>13}  {:>13}  {}\n", cells[0], cells[1], cells[2],
               cells[3], cells[4], cells[5]);
  }
}

void PrintEntry(bool csv, const v1::Progress& entry) {
  const auto number = [csv](bool present, double value) {
    if (!csv) return Brief(present, value);
    return present ? fmt::format("{}", value) : "";
  };
  PrintHistoryRow(csv,
                  {std::to_string(entry.steps()), std::to_string(entry.iterations()),
                   number(entry.has_value(), entry.value()),
                   number(entry.has_gradient_norm(), entry.gradient_norm()),
                   number(entry.has_learning_rate(), entry.learning_rate()), StateName(entry)});
}

}  // namespace

Action History(CLI::App& command) {
  struct Arguments {
    std::string id;
    int64_t after = 0;
    bool follow = false;
    bool csv = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  AddId(command, arguments->id);
  command.add_option("--after", arguments->after, "Only steps later than this")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("-f,--follow", arguments->follow,
                   "Go on printing new steps until the session stops");
  command.add_flag("--csv", arguments->csv, "Print CSV, with every digit");
  return [=](const Context& context) -> absl::Status {
    if (context.json && arguments->csv)
      return core::Error(core::kBadRequest, "choose --csv or --json, not both");
    v1::ReadHistoryRequest request;
    request.set_session_id(arguments->id);
    request.set_after_step(arguments->after);
    request.set_follow(arguments->follow);
    GRADUS_RETURN_IF_ERROR(
        context.client.Get(arguments->id).status());  // Before printing a header.
    if (!context.json) {
      PrintHistoryRow(arguments->csv,
                      {"steps", "iterations", "value", "gradient_norm", "learning_rate", "state"});
    }
    // JSON is one document, unless it has no end yet: then it is one for each line.
    v1::ReadHistoryResponse all;
    GRADUS_RETURN_IF_ERROR(context.client.History(request, [&](const v1::Progress& entry) {
      if (!context.json) {
        PrintEntry(arguments->csv, entry);
      } else if (arguments->follow) {
        PrintJson(entry);
      } else {
        *all.add_entries() = entry;
      }
      return std::fflush(stdout) == 0;
    }));
    if (context.json && !arguments->follow) PrintJson(all);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
