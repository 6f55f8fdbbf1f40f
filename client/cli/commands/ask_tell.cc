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
    (*query.mutable_fields())["uid"].set_string_value(session.uid());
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
    std::string note;
    std::string uid;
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
  command.add_option("--note", arguments->note, "Text to keep with the evaluation");
  command.add_option(
      "--uid", arguments->uid,
      "The uid that `gradus ask --json` gave; an answer from before a rewind is then refused");
  arguments->worker.Declare(command);
  command.add_flag(
      "--no-wait", arguments->no_wait,
      "Leave the contribution with its round, on disk, and do not wait for the others");
  command.add_option("--sequence", arguments->sequence,
                     "An asynchronous worker's number for this evaluation, from 1");
  AddRows(command, arguments->rows);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(Session session, context.client.Open(arguments->id));
    if (!arguments->uid.empty() && arguments->uid != session.uid())
      GRADUS_RETURN_IF_ERROR(context.client.Get(arguments->id, arguments->uid).status());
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
                                           .no_wait = arguments->no_wait,
                                           .note = arguments->note}));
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

Action Uncertainty(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  AddId(command, *id);
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(const Session session, context.client.Open(*id));
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd errors,
                            session.Read(v1::POINT_KIND_STANDARD_ERRORS));
    if (errors.size() == 0)
      return absl::FailedPreconditionError("the session is no fit, or has no Jacobian yet");
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution());
    GRADUS_ASSIGN_OR_RETURN(const NamedPoint point, WithNames(context, session, solution, {}));
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd correlations,
                            session.Read(v1::POINT_KIND_CORRELATIONS));
    const Eigen::Index n = errors.size();
    if (context.json) {
      GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd covariance,
                              session.Read(v1::POINT_KIND_COVARIANCE));
      google::protobuf::Struct result;
      auto& fields = *result.mutable_fields();
      point.AddTo(result, "solution");
      fields["standard_errors"] = JsonValue(errors);
      for (Eigen::Index i = 0; i < n; ++i) {
        *fields["covariance"].mutable_list_value()->add_values() =
            JsonValue(covariance.segment(i * n, n).eval());
        *fields["correlations"].mutable_list_value()->add_values() =
            JsonValue(correlations.segment(i * n, n).eval());
      }
      PrintJson(result);
      return absl::OkStatus();
    }
    Table rows{{"PARAMETER", "VALUE", "STANDARD ERROR", "CORRELATIONS"}};
    for (Eigen::Index i = 0; i < n; ++i) {
      std::string lower_triangle;
      for (const double entry : correlations.segment(i * n, i + 1))
        lower_triangle += std::isnan(entry) ? "    - " : fmt::format("{:5.2f} ", entry);
      rows.push_back({point.names.empty() ? std::to_string(i) : point.names[i],
                      FormatNumber(true, solution[i]),
                      std::isinf(errors[i]) ? "not determined" : FormatNumber(true, errors[i]),
                      lower_triangle});
    }
    PrintTable(rows);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
