// The commands that take a step in two halves, for batch jobs, and that read the answer.

#include <unistd.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"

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
    // A simulator reads bare numbers, so the names are only for a terminal and for JSON.
    NamedPoint point{.values = session.point()};
    if (context.json || (arguments->path == "-" && isatty(STDOUT_FILENO) != 0)) {
      GRADUS_ASSIGN_OR_RETURN(point, WithNames(context, session, point.values, arguments->rows));
    }
    if (!context.json) {
      fmt::print(stderr, "step {} wants the {}\n", session.step(),
                 InWords(v1::Want_Name(session.want()), "WANT_"));
      return WriteFile(arguments->path, point.ToText());
    }
    google::protobuf::Struct query;
    (*query.mutable_fields())["step"].set_number_value(static_cast<double>(session.step()));
    (*query.mutable_fields())["want"].set_string_value(v1::Want_Name(session.want()));
    point.AddTo(query, "point");
    return WriteFile(arguments->path, JsonText(query) + "\n");
  };
}

Action Tell(CLI::App& command) {
  struct Arguments {
    std::string id;
    int64_t step = 0;
    std::string path = "-";
    bool failed = false;
    bool no_value = false;
    bool no_wait = false;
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
  command.add_flag(
      "--no-wait", arguments->no_wait,
      "Leave the contribution with its round, on disk, and do not wait for the others");
  command.add_option("--sequence", arguments->sequence,
                     "An asynchronous worker's number for this evaluation, from 1");
  AddRows(command, arguments->rows);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(Session session, context.client.Open(arguments->id));
    GRADUS_RETURN_IF_ERROR(arguments->worker.Join(session));
    const Eigen::Index size =
        arguments->rows ? std::ssize(*arguments->rows) * session.row_size() : session.dimension();
    TextEvaluation evaluation{.undefined = true};
    if (!arguments->failed) {
      GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(arguments->path));
      auto parsed = ParseEvaluation(text, size, !arguments->no_value);
      if (parsed.ok() && MayEndInsideNumber(text)) {
        parsed = core::Error(core::kBadRequest,
                             "no line break follows the last number, so its writer may have died "
                             "in the middle of it");
      }
      GRADUS_RETURN_IF_ERROR(
          WithContext(arguments->path == "-" ? "the input" : arguments->path, parsed.status()));
      evaluation = *parsed;
    }
    // The sequence does not default to the worker's next, or else telling twice would count twice.
    GRADUS_RETURN_IF_ERROR(
        session.Tell(evaluation.gradient, {.value = evaluation.value,
                                           .failed = evaluation.undefined,
                                           .weight = arguments->worker.weight,
                                           .rows = arguments->rows,
                                           .step = arguments->step,
                                           .sequence = arguments->sequence.value_or(0),
                                           .no_wait = arguments->no_wait}));
    if (context.json) {
      PrintJson(session.progress());
    } else {
      fmt::print("{}  {}\n", FormatProgress(session.progress()), StateName(session.progress()));
      if (session.running() && std::cmp_equal(session.step(), arguments->step))
        fmt::print(stderr, "the contribution is kept, and step {} waits for other workers\n",
                   session.step());
    }
    return absl::OkStatus();
  };
}

Action Solution(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto path = std::make_shared<std::string>("-");
  const auto rows = std::make_shared<std::optional<Rows>>();
  AddId(command, *id);
  AddRows(command, *rows);
  command.add_option("-o,--output", *path, "Where to write; default: standard output");
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, context.client.Open(*id));
    return PrintSolution(context, session, *path, *rows);
  };
}

}  // namespace gradus::cli
