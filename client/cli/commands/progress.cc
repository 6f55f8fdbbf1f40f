// The commands that show how a run is going.

#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <thread>
#include <utility>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/chart.h"
#include "gradus/client/cli/output/print.h"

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
    if (!csv) return FormatNumber(present, value);
    return present ? fmt::format("{}", value) : "";
  };
  PrintHistoryRow(csv,
                  {std::to_string(entry.steps()), std::to_string(entry.iterations()),
                   number(entry.has_value(), entry.value()),
                   number(entry.has_gradient_norm(), entry.gradient_norm()),
                   number(entry.has_learning_rate(), entry.learning_rate()), StateName(entry)});
}

absl::Status DrawRun(const Client& client, const v1::Session& session) {
  std::vector<ChartPoint> values;
  std::vector<ChartPoint> norms;
  v1::ReadHistoryRequest request;
  request.set_session_id(session.id());
  request.set_session_uid(session.uid());
  GRADUS_RETURN_IF_ERROR(client.History(request, [&](const v1::Progress& entry) {
    const auto step = static_cast<double>(entry.steps());
    if (entry.has_value()) values.push_back({step, entry.value()});
    if (entry.has_gradient_norm()) norms.push_back({step, entry.gradient_norm()});
    return true;
  }));

  winsize window{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
  const int columns = window.ws_col > 0 ? window.ws_col - 1 : 79;
  const int rows = std::clamp((window.ws_row - 9) / (values.empty() ? 1 : 2), 2, 16);
  std::string screen =
      fmt::format("{}  {}  {}\n{}\n", session.id(), MethodName(session.spec()),
                  StateName(session.progress()), FormatProgress(session.progress()));
  if (!values.empty()) screen += "\nvalue\n" + DrawChart(values, columns, rows);
  if (!norms.empty()) screen += "\nmax|g|\n" + DrawChart(norms, columns, rows);
  // Clearing the screen first would flicker. So this draws from the top left, and clears only the
  // rest of each line and the rest of the screen.
  fmt::print("\033[H{}\033[J", absl::StrReplaceAll(screen, {{"\n", "\033[K\n"}}));
  return absl::OkStatus();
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
    // If there is no such session, fail before printing a header.
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(arguments->id));
    request.set_session_uid(session.uid());
    if (!context.json) {
      PrintHistoryRow(arguments->csv,
                      {"steps", "iterations", "value", "gradient_norm", "learning_rate", "state"});
    }
    // JSON is one document. With --follow there is no end to wait for, so each line is a document.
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

Action Watch(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  return [=](const Context& context) -> absl::Status {
    std::string uid;
    for (std::optional<uint64_t> shown;;
         std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
      GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id, uid));
      uid = session.uid();
      if (std::exchange(shown, session.revision()) == session.revision()) continue;
      const v1::Progress& progress = session.progress();
      if (context.json) {
        PrintJson(progress);
      } else if (isatty(STDOUT_FILENO) != 0) {
        GRADUS_RETURN_IF_ERROR(DrawRun(context.client, session));
      } else {
        fmt::print("{}  {}\n", FormatProgress(progress), StateName(progress));
      }
      std::fflush(stdout);
      if (progress.state() == v1::SESSION_STATE_RUNNING) continue;
      if (!context.json) fmt::print("{}\n", progress.stop_reason());
      return absl::OkStatus();
    }
  };
}

}  // namespace gradus::cli
