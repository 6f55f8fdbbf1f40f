// The commands that show a session's evaluations, and take bad ones back.

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <google/protobuf/util/time_util.h>

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"

namespace gradus::cli {
namespace {

using google::protobuf::util::TimeUtil;

Eigen::VectorXd NumbersOf(const v1::Vector& vector) {
  return Eigen::VectorXd::Map(vector.values().data(), vector.values_size());
}

// A spreadsheet would run a cell that begins like a formula, so that gets an apostrophe.
std::string TextCell(const std::string& text) {
  if (text.empty()) return text;
  const size_t first = std::min(text.find_first_not_of(' '), text.size() - 1);
  const bool is_formula =
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  return fmt::format("\"{}{}\"", is_formula ? "'" : "",
                     absl::StrReplaceAll(text, {{"\"", "\"\""}}));
}

class CsvPrinter {
 public:
  CsvPrinter(const v1::Session& session, size_t residuals)
      : dimension_(session.dimension()),
        gradients_(session.spec().has_differences() ? 0 : dimension_),
        residuals_(residuals) {
    const auto name = [&](size_t i) {
      return session.spec().names().empty() ? fmt::format("x{}", i)
                                            : session.spec().names(static_cast<int>(i));
    };
    fmt::print("step,job,accepted,failed,value,time,note");
    for (size_t i = 0; i < dimension_; ++i) fmt::print(",{}", TextCell(name(i)));
    for (size_t i = 0; i < gradients_; ++i) fmt::print(",{}", TextCell("gradient " + name(i)));
    for (size_t i = 0; i < residuals_; ++i) fmt::print(",residual {}", i);
    fmt::print("\n");
  }

  void Print(const v1::Evaluation& at) const {
    fmt::print("{},{},{},{},{},{},{}", at.step(), at.number(), at.accepted(), at.failed(),
               at.has_value() ? fmt::to_string(at.value()) : "", TimeUtil::ToString(at.time()),
               TextCell(at.note()));
    // The cells stay empty for a step that names rows, whose numbers belong to other columns.
    for (const auto& [vector, size] :
         {std::pair(&at.point(), dimension_), std::pair(&at.gradient(), gradients_),
          std::pair(&at.residuals(), residuals_)}) {
      const bool fits = size > 0 && std::cmp_equal(vector->values_size(), size) && !at.has_rows();
      fmt::print("{}", fits ? fmt::format(",{}", fmt::join(vector->values(), ","))
                            : std::string(size, ','));
    }
    fmt::print("\n");
  }

 private:
  const size_t dimension_;
  const size_t gradients_;
  const size_t residuals_;
};

void PrintRow(const std::array<std::string, 7>& cells) {
  fmt::print("{:>6}  {:>4}  {:<8}  {:>13}  {:<20}  {:<40}  {}\n", cells[0], cells[1], cells[2],
             cells[3], cells[4], cells[5], cells[6]);
}

void PrintRow(const v1::Evaluation& at) {
  constexpr int kMostShown = 4;
  const auto& point = at.point().values();
  const auto shown = point.begin() + std::min(point.size(), kMostShown);
  PrintRow({std::to_string(at.step()), std::to_string(at.number()),
            at.failed() ? "failed" : (at.accepted() ? "yes" : "no"),
            FormatNumber(at.has_value(), at.value()),
            TimeUtil::ToString(TimeUtil::SecondsToTimestamp(at.time().seconds())),
            fmt::format("{:.6g}{}", fmt::join(point.begin(), shown, " "),
                        shown != point.end() ? " ..." : ""),
            absl::Utf8SafeCEscape(at.note())});
}

std::string JsonOf(const v1::Evaluation& at) {
  google::protobuf::Struct object;
  auto& fields = *object.mutable_fields();
  fields["step"] = JsonValue(static_cast<double>(at.step()));
  fields["job"] = JsonValue(static_cast<double>(at.number()));
  fields["accepted"].set_bool_value(at.accepted());
  fields["failed"].set_bool_value(at.failed());
  fields["value"] = JsonValue(at.has_value() ? at.value() : NAN);
  fields["time"].set_string_value(TimeUtil::ToString(at.time()));
  fields["note"].set_string_value(at.note());
  fields["point"] = JsonValue(NumbersOf(at.point()));
  if (at.has_gradient()) fields["gradient"] = JsonValue(NumbersOf(at.gradient()));
  if (at.has_residuals()) fields["residuals"] = JsonValue(NumbersOf(at.residuals()));
  if (at.has_jacobian()) fields["jacobian"] = JsonValue(NumbersOf(at.jacobian()));
  for (const uint64_t row : at.rows().indices())
    fields["rows"].mutable_list_value()->add_values()->set_number_value(static_cast<double>(row));
  return JsonText(object);
}

// The header of a CSV file needs the number of residuals, which the first that has any shows.
absl::StatusOr<size_t> CountResiduals(const Client& client,
                                      const v1::ReadEvaluationsRequest& request) {
  size_t count = 0;
  GRADUS_RETURN_IF_ERROR(client.Evaluations(request, [&](const v1::Evaluation& at) {
    count = at.residuals().values_size();
    return count == 0 && at.want() >= v1::WANT_RESIDUALS;
  }));
  return count;
}

}  // namespace

Action Evaluations(CLI::App& command) {
  const auto request = std::make_shared<v1::ReadEvaluationsRequest>();
  AddId(command, *request->mutable_session_id());
  command.add_option_function<uint64_t>(
      "--after,--after-step", [request](uint64_t step) { request->set_after_step(step); },
      "Only steps later than this");
  const auto* csv =
      command.add_flag("--csv")->description("Print CSV, with every number and digit");
  return [=](const Context& context) -> absl::Status {
    if (context.json && !csv->empty())
      return core::Error(core::kBadRequest, "choose --csv or --json, not both");
    GRADUS_ASSIGN_OR_RETURN(const v1::Session session, context.client.Get(request->session_id()));
    request->set_session_uid(session.uid());
    if (session.earliest_step() > request->after_step()) {
      fmt::print(stderr, "gradus: the record is whole only after step {}; see --keep-bytes\n",
                 session.earliest_step());
    }
    std::function<void(const v1::Evaluation&)> print = [](const v1::Evaluation& at) {
      PrintRow(at);
    };
    if (context.json) {
      fmt::print(R"({{"earliest_step":{},"evaluations":[)", session.earliest_step());
      print = [separator = ""](const v1::Evaluation& at) mutable {
        fmt::print("{}{}", std::exchange(separator, ","), JsonOf(at));
      };
    } else if (!csv->empty()) {
      GRADUS_ASSIGN_OR_RETURN(const size_t residuals, CountResiduals(context.client, *request));
      print = [printer = CsvPrinter(session, residuals)](const v1::Evaluation& at) {
        printer.Print(at);
      };
    } else {
      PrintRow({"step", "job", "accepted", "value", "time", "point", "note"});
    }
    GRADUS_RETURN_IF_ERROR(context.client.Evaluations(*request, [&](const v1::Evaluation& at) {
      print(at);
      return std::ferror(stdout) == 0;
    }));
    if (context.json) fmt::print("]}}\n");
    return absl::OkStatus();
  };
}

Action Rewind(CLI::App& command) {
  const auto id = std::make_shared<std::string>();
  const auto step = std::make_shared<uint64_t>();
  AddId(command, *id);
  command
      .add_option("step,--step", *step,
                  "Go back to where it stood after this many steps; 0 is the start")
      ->required();
  return [=](const Context& context) -> absl::Status {
    GRADUS_ASSIGN_OR_RETURN(Session session, context.client.Open(*id));
    GRADUS_RETURN_IF_ERROR(session.Rewind(*step));
    GRADUS_ASSIGN_OR_RETURN(const v1::Session description, context.client.Get(*id));
    PrintSession(context, description);
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
