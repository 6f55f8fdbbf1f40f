// `gradus check`, which compares the gradient that a program prints with differences of its values.

#include "gradus/client/cli/commands/command.h"
#include "gradus/client/cli/commands/objective.h"
#include "gradus/client/cli/formats/vector_file.h"
#include "gradus/client/cli/options/session_options.h"
#include "gradus/client/cli/output/print.h"
#include "gradus/client/gradient_check.h"

namespace gradus::cli {
namespace {

struct CheckArguments {
  std::string id;
  std::string start;
  int64_t dimension = 0;
  std::optional<std::string> scales;
  std::optional<std::string> names;
  GradientCheckOptions options;
};

// Gives the point to check, and puts the scales into `options`.
absl::StatusOr<NamedPoint> PointToCheck(const Context& context, const CheckArguments& arguments,
                                        GradientCheckOptions& options) {
  NamedPoint point{.values = Eigen::VectorXd::Zero(arguments.dimension)};
  Eigen::VectorXd scales;
  if (!arguments.id.empty()) {
    GRADUS_ASSIGN_OR_RETURN(const Session session, context.client.Open(arguments.id));
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution());
    GRADUS_ASSIGN_OR_RETURN(point, WithNames(context, session, solution, std::nullopt));
    GRADUS_ASSIGN_OR_RETURN(scales, session.Read(v1::POINT_KIND_SCALES));
  } else if (!arguments.start.empty()) {
    GRADUS_ASSIGN_OR_RETURN(point.values, ReadVector(arguments.start));
  } else if (arguments.dimension == 0) {
    return core::Error(core::kBadRequest,
                       "say where to check: --start FILE, --dimension N for zeros, or the id of a "
                       "session for its solution");
  }
  if (arguments.scales) {
    GRADUS_ASSIGN_OR_RETURN(scales, ReadPerParameter(*arguments.scales));
  }
  options.scales.assign(scales.begin(), scales.end());
  if (arguments.names) {
    GRADUS_ASSIGN_OR_RETURN(point.names, ReadNames(*arguments.names));
  }
  if (point.names.empty() || std::ssize(point.names) == point.values.size()) return point;
  return core::Error(core::kWrongLength, "there are {} names, but {} parameters",
                     point.names.size(), point.values.size());
}

std::string NameOf(const CheckedEntry& entry, const NamedPoint& point) {
  return point.names.empty() ? fmt::format("x[{}]", entry.index) : point.names[entry.index];
}

void PrintCheckAsJson(const GradientCheck& check, const NamedPoint& point) {
  google::protobuf::Struct result;
  auto& fields = *result.mutable_fields();
  fields["ok"].set_bool_value(check.ok);
  fields["evaluations"].set_number_value(static_cast<double>(check.evaluations));
  for (const CheckedEntry& entry : check.entries) {
    auto& out = *fields["entries"]
                     .mutable_list_value()
                     ->add_values()
                     ->mutable_struct_value()
                     ->mutable_fields();
    out["index"].set_number_value(static_cast<double>(entry.index));
    out["name"].set_string_value(NameOf(entry, point));
    out["gradient"].set_number_value(entry.gradient);
    if (std::isinf(entry.error)) continue;
    out["difference"].set_number_value(entry.difference);
    out["error"].set_number_value(entry.error);
  }
  PrintJson(result);
}

// Prints the entries that disagree, or else the one that comes nearest to it.
void PrintWorstEntries(const GradientCheck& check, const NamedPoint& point, double tolerance) {
  constexpr size_t kMostShown = 10;
  Table rows{{"PARAMETER", "GRADIENT", "FROM VALUES", "ERROR"}};
  for (const CheckedEntry& entry : check.entries) {
    if (rows.size() > kMostShown || (rows.size() > 1 && entry.error <= tolerance)) break;
    const bool is_known = std::isfinite(entry.error);
    rows.push_back({NameOf(entry, point), FormatNumber(true, entry.gradient),
                    FormatNumber(is_known, entry.difference),
                    is_known ? fmt::format("{:.2g}", entry.error) : "undefined nearby"});
  }
  PrintTable(rows);
}

}  // namespace

Action Check(CLI::App& command) {
  const auto arguments = std::make_shared<CheckArguments>();
  auto* id = command.add_option("id,--id", arguments->id, "Check at the solution of this session");
  auto* start =
      command.add_option("--start", arguments->start, "Or at the point in this file")->excludes(id);
  command.add_option("--dimension", arguments->dimension, "Or at zero, in this many parameters")
      ->check(CLI::Range(int64_t{1}, int64_t{1'000'000}).description(""))
      ->excludes(id, start);
  command.add_option("--scales", arguments->scales,
                     "The typical size of the parameters: a number, or a file with one for each");
  command.add_option("--names", arguments->names, "Their names: a,b,c or a file with one a line");
  command.add_option("--entries", arguments->options.entries, "Only these, from 0, such as 3,17")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--tolerance", arguments->options.tolerance, "The relative error to allow")
      ->capture_default_str();
  command.footer(HelpOnCommand() +
                 "\nIt is run twice for each parameter, and more if one disagrees.");
  return [=](const Context& context) -> absl::Status {
    if (context.after_dashes.empty())
      return core::Error(core::kBadRequest, "name the command to check, after --");
    GradientCheckOptions options = arguments->options;
    GRADUS_ASSIGN_OR_RETURN(const NamedPoint point, PointToCheck(context, *arguments, options));
    uint64_t step = 0;
    const auto objective = [&](std::span<const double> x) -> absl::StatusOr<ValueAndGradient> {
      const absl::StatusOr<TextEvaluation> found =
          Evaluate(context.after_dashes, Eigen::VectorXd::Map(x.data(), std::ssize(x)), ++step,
                   v1::WANT_VALUE_AND_GRADIENT);
      if (!found.ok()) return core::MakeError(kCommandFailed, core::Message(found.status()));
      return ValueAndGradient{found->value.value_or(NAN),
                              {found->gradient.begin(), found->gradient.end()}};
    };
    const std::span values(point.values.data(), point.values.size());
    GRADUS_ASSIGN_OR_RETURN(const GradientCheck check, CheckGradient(objective, values, options));
    context.json ? PrintCheckAsJson(check, point)
                 : PrintWorstEntries(check, point, options.tolerance);
    const auto wrong = std::ranges::count_if(
        check.entries, [&](const CheckedEntry& entry) { return entry.error > options.tolerance; });
    if (!check.ok) {
      return core::Error(kThresholdMissed,
                         "the gradient disagrees with the values in {} of {} entries", wrong,
                         check.entries.size());
    }
    fmt::print(stderr, "the gradient agrees with the values in all {} entries\n",
               check.entries.size());
    return absl::OkStatus();
  };
}

}  // namespace gradus::cli
