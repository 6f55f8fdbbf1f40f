
#include "gradus/client/cli/command.h"
#include "gradus/client/cli/evaluation_text.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/output.h"
#include "gradus/client/cli/sharing_options.h"

namespace gradus::cli {

Action Tell(CLI::App& command) {
  struct Arguments {
    std::string id;
    int64_t step = 0;
    std::string path = "-";
    bool failed = false;
    bool no_value = false;
    WorkerOptions worker;
    std::optional<uint64_t> sequence;
    std::optional<Rows> rows;
  };
  const auto arguments = std::make_shared<Arguments>();
  AddId(command, arguments->id);
  command
      .add_option("--step", arguments->step,
                  "The step that `gradus ask` named; telling it twice is harmless")
      ->required()
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
  auto* file = command.add_option("file,-i,--input", arguments->path,
                                  "The value, then the gradient; default: standard input");
  command.add_flag("--no-value", arguments->no_value, "The input is a gradient or a product alone");
  command.add_flag("--failed", arguments->failed, "The objective is undefined at the point")
      ->excludes(file);
  arguments->worker.Declare(command);
  command.add_option("--sequence", arguments->sequence,
                     "An asynchronous worker's number for this evaluation, from 1");
  AddRows(command, arguments->rows);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(Session session, context.client.Open(arguments->id));
    GRADUS_RETURN_IF_ERROR(arguments->worker.Join(session));
    const Eigen::Index size =
        arguments->rows ? std::ssize(*arguments->rows) * session.row_size() : session.dimension();
    TextEvaluation evaluation{.report = {.failed = true}};
    if (!arguments->failed) {
      GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(arguments->path));
      const auto parsed = ParseEvaluation(text, size, !arguments->no_value);
      GRADUS_RETURN_IF_ERROR(
          In(arguments->path == "-" ? "the input" : arguments->path, parsed.status()));
      evaluation = *parsed;
    }
    evaluation.report.step = arguments->step;
    // Never the next by default: telling twice must not count twice.
    evaluation.report.sequence = arguments->sequence.value_or(0);
    evaluation.report.weight = arguments->worker.weight;
    evaluation.report.rows = arguments->rows;
    GRADUS_RETURN_IF_ERROR(session.Tell(evaluation.gradient, evaluation.report));
    if (context.json) {
      PrintJson(session.progress());
    } else {
      fmt::print("{}  {}\n", Summary(session.progress()), StateName(session.progress()));
    }
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
