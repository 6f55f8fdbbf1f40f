#include <absl/strings/str_replace.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "gradus/client/cli/chart.h"
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/output.h"

namespace gradus::cli {
namespace {

absl::Status DrawRun(const Client& client, const v1::Session& session) {
  std::vector<ChartPoint> values;
  std::vector<ChartPoint> norms;
  v1::ReadHistoryRequest request;
  request.set_session_id(session.id());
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
  std::string screen = fmt::format("{}  {}  {}\n{}\n", session.id(), MethodName(session.spec()),
                                   StateName(session.progress()), Summary(session.progress()));
  if (!values.empty()) screen += "\nvalue\n" + DrawChart(values, columns, rows);
  if (!norms.empty()) screen += "\nmax|g|\n" + DrawChart(norms, columns, rows);
  // From the top left, clearing what is left of each line and of the screen, so that it does not
  // flicker.
  fmt::print("\033[H{}\033[J", absl::StrReplaceAll(screen, {{"\n", "\033[K\n"}}));
  return absl::OkStatus();
}

}  // namespace

Action Watch(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  return [=](const Context& context) -> absl::Status {
    for (std::optional<uint64_t> shown;;
         std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
      GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(*id));
      if (std::exchange(shown, session.revision()) == session.revision()) continue;
      const v1::Progress& progress = session.progress();
      if (context.json) {
        PrintJson(progress);
      } else if (isatty(STDOUT_FILENO) != 0) {
        GRADUS_RETURN_IF_ERROR(DrawRun(context.client, session));
      } else {
        fmt::print("{}  {}\n", Summary(progress), StateName(progress));
      }
      std::fflush(stdout);
      if (progress.state() == v1::SESSION_STATE_RUNNING) continue;
      if (!context.json) fmt::print("{}\n", progress.stop_reason());
      return absl::OkStatus();
    }
  };
}

}  // namespace gradus::cli
