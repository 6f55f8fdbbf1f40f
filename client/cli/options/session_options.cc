#include "gradus/client/cli/options/session_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "gradus/client/cli/formats/csv.h"
#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/formats/vector_file.h"
#include "gradus/client/cli/options/settings.h"
#include "gradus/core/run.h"

namespace gradus::cli {
namespace {

using google::protobuf::FieldDescriptor;

std::string FlagFor(const Setting& setting) {
  return "--" + absl::StrReplaceAll(setting.keyword, {{"_", "-"}});
}

// The comments in a .proto are not compiled in, so a setting that is not listed here is described
// by its path.
std::string HelpFor(const Setting& setting) {
  const std::map<std::string, std::string> help{
      {"gradient_tolerance", "Stop when max|g| is at most this"},
      {"value_tolerance", "Stop when the value changes by at most this share"},
      {"max_steps", "Stop after this many evaluations"},
      {"ttl", "Delete the session once unused for this long, such as 90s or 48h"},
      {"max_norm", "Scale each gradient down to this length"},
      {"max_value", "Clamp each entry of the gradient to this magnitude"},
      {"workers", "How many clients share the session"},
      {"quorum", "How many of them are enough once a round has timed out"},
      {"round_timeout", "How long a round waits for them all"},
      {"max_staleness", "Workers do not wait, and may be this many steps behind"},
      {"fingerprint", "Any text that identifies the objective"},
      {"keep_bytes", "How much of its past the session keeps; default: 1 GiB for a search"},
      {"differences", "The command prints only a value, and the server makes the gradients"},
      {"loss", "A fit's loss: linear, soft_l1, huber, cauchy or arctan"},
      {"f_scale", "The residual at which a robust loss takes it for an outlier"},
      {"row_size", "Make the parameters a table with rows of this length"}};
  const auto found = help.find(setting.keyword);
  return found != help.end() ? found->second : "Set " + setting.path + "; see session.proto";
}

std::string TypeNameFor(const FieldDescriptor& field) {
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_DOUBLE:
    case FieldDescriptor::CPPTYPE_FLOAT:
      return "FLOAT";
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return "DURATION";
    case FieldDescriptor::CPPTYPE_STRING:
    case FieldDescriptor::CPPTYPE_ENUM:
      return "TEXT";
    default:
      return "INT";
  }
}

// Removes leading zeros, and refuses anything but a sign and decimal digits.
std::string KeepToBaseTen(std::string& text, bool may_be_negative) {
  absl::StripAsciiWhitespace(&text);
  const size_t start = text.starts_with('+') || text.starts_with('-') ? 1 : 0;
  if (text.size() == start || text.find_first_not_of("0123456789", start) != std::string::npos)
    return text + " is not a whole number in base 10";
  if (text.starts_with('-') && !may_be_negative) return text + " is negative";
  text.erase(start, std::min(text.find_first_not_of('0', start), text.size() - 1) - start);
  return "";
}

}  // namespace

void ReadIntegersInBaseTen(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    const bool is_signed = type.starts_with("INT");
    if (!is_signed && !type.starts_with("UINT")) continue;
    option->transform(CLI::Validator(
        [is_signed](std::string& text) { return KeepToBaseTen(text, is_signed); }, ""));
  }
  for (CLI::App* command : app.get_subcommands([](CLI::App* /*any*/) { return true; }))
    ReadIntegersInBaseTen(*command);
}

void AddId(CLI::App& command, std::string& id) {
  command.add_option("id,--id", id, "The session; write one that begins with a dash as --id=-name")
      ->required();
}

absl::StatusOr<Eigen::VectorXd> ReadPerParameter(const std::string& number_or_path) {
  const std::optional<double> number = ParseNumber(number_or_path);
  if (!number) return ReadVector(number_or_path);
  return Eigen::VectorXd(Eigen::VectorXd::Constant(1, *number));
}

absl::StatusOr<std::vector<std::string>> ReadNames(const std::string& list_or_path) {
  std::error_code ignored;
  std::string text = list_or_path;
  if (text == "-" || std::filesystem::exists(text, ignored)) {
    GRADUS_ASSIGN_OR_RETURN(text, ReadFile(list_or_path));
  }
  GRADUS_ASSIGN_OR_RETURN(const std::vector<std::string> lines, SplitLines(text));
  GRADUS_ASSIGN_OR_RETURN(const auto records, SplitRecords(absl::StrJoin(lines, "\n")));
  char separator = ',';
  for (const char other : {';', '\t'}) {
    if (SplitsMostRecords(records, other)) separator = other;
  }
  std::vector<std::string> names;
  for (const CsvRow& row : SplitCells(records, separator))
    names.insert(names.end(), row.cells.begin(), row.cells.end());
  if (!names.empty()) return names;
  return core::Error(core::kBadRequest, "--names is {}, which has no name",
                     core::Quote(list_or_path));
}

void AddRows(CLI::App& command, std::optional<Rows>& rows) {
  command
      .add_option_function<Rows>(
          "--rows", [&rows](const Rows& given) { rows = given; },
          "Only these rows of the table, such as 3,17")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void WorkerOptions::Declare(CLI::App& command) {
  command.add_option("--worker", rank, "This worker's rank, from 0");
  command.add_option("--weight", weight, "Its weight in each round's mean")
      ->check(CLI::Validator(
          [](const std::string& text) { return text.empty() ? "it is empty" : ""; }, ""));
}

absl::Status WorkerOptions::Join(Session& session) const {
  return rank ? session.JoinAs(*rank) : absl::OkStatus();
}

void SettingOptions::Declare(CLI::App& command, bool can_unset) {
  // `gradus set ID beta1=0.8` reads better than `gradus set ID --set beta1=0.8`; both work.
  command
      .add_option(can_unset ? "settings,--set" : "--set", assignments_,
                  "name=value, for a hyperparameter or a path such as schedule.warmup_steps; may "
                  "be repeated")
      ->allow_extra_args(can_unset);
  for (const Setting& setting : ScalarSettings()) {
    const auto keep = [this, &setting](const std::string& text) { scalars_[setting.path] = text; };
    if (setting.field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      command.add_flag_function(
          FlagFor(setting), [keep](int64_t count) { keep(count > 0 ? "true" : "false"); },
          HelpFor(setting));
    } else {
      command.add_option_function<std::string>(FlagFor(setting), keep, HelpFor(setting))
          ->type_name(TypeNameFor(*setting.field));
    }
  }
  command.add_option("--lower", lower_,
                     "The lower bound: a number, or a file with one for each parameter");
  command.add_option("--upper", upper_, "The upper bound, likewise");
  command.add_option("--scales", scales_, "The typical size of the parameters, likewise");
  command.add_option("--names", names_, "The parameters' names: a,b,c or a file with one a line");
  command.add_option("--weights", weights_, "A file with a weight for each residual of a fit");
  command.add_option(
      "--absolute-step", absolute_step_,
      "The length of each difference: a number, or a file with one for each parameter");
  command.add_option("--relative-step", relative_step_,
                     "The same as a share of the parameter's size");
  command.add_option("--initial-step", initial_step_, "The length of a search's first trial")
      ->type_name("FLOAT");
  command.add_flag("--gradients-only", gradients_only_, "Make lbfgs go by the gradients alone");
  if (can_unset) {
    command
        .add_option("--unset", unset_,
                    "Return a setting, such as beta1 or max_steps, to its default")
        ->allow_extra_args(false);
  }
}

absl::StatusOr<google::protobuf::FieldMask> SettingOptions::Fill(const std::string& method,
                                                                 v1::SessionSpec& spec) const {
  std::vector<std::string> assignments = assignments_;
  if (initial_step_) assignments.push_back("initial_step=" + *initial_step_);
  if (gradients_only_) assignments.emplace_back("gradients_only=true");
  GRADUS_ASSIGN_OR_RETURN(std::vector<std::string> paths, Assign(spec, method, assignments));
  for (const Setting& setting : ScalarSettings()) {
    const auto given = scalars_.find(setting.path);
    if (given == scalars_.end()) continue;
    if (std::ranges::count(paths, setting.path) > 0)
      return core::Error(core::kBadRequest, "{} is given twice, as {} and as an assignment",
                         setting.path, FlagFor(setting));
    GRADUS_RETURN_IF_ERROR(SetScalar(spec, setting.path, given->second, FlagFor(setting)));
    paths.push_back(setting.path);
  }
  const auto read = [&](const std::optional<std::string>& given, const char* path,
                        const auto& place) -> absl::Status {
    if (!given) return absl::OkStatus();
    GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd values, ReadPerParameter(*given));
    place()->Assign(values.data(), values.data() + values.size());
    paths.emplace_back(path);
    return absl::OkStatus();
  };
  GRADUS_RETURN_IF_ERROR(read(lower_, "bounds.lower", [&] {
    return spec.mutable_bounds()->mutable_lower()->mutable_values();
  }));
  GRADUS_RETURN_IF_ERROR(read(upper_, "bounds.upper", [&] {
    return spec.mutable_bounds()->mutable_upper()->mutable_values();
  }));
  GRADUS_RETURN_IF_ERROR(
      read(scales_, "scales", [&] { return spec.mutable_scales()->mutable_values(); }));
  GRADUS_RETURN_IF_ERROR(
      read(weights_, "fit.weights", [&] { return spec.mutable_fit()->mutable_weights(); }));
  GRADUS_RETURN_IF_ERROR(read(absolute_step_, "difference_steps.absolute_step", [&] {
    return spec.mutable_difference_steps()->mutable_absolute_step();
  }));
  GRADUS_RETURN_IF_ERROR(read(relative_step_, "difference_steps.relative_step", [&] {
    return spec.mutable_difference_steps()->mutable_relative_step();
  }));
  if (names_) {
    GRADUS_ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadNames(*names_));
    spec.mutable_names()->Assign(names.begin(), names.end());
    paths.emplace_back("names");
  }
  for (const std::string& name : unset_) {
    GRADUS_ASSIGN_OR_RETURN(paths.emplace_back(), ResolvePath(method, name));
  }
  google::protobuf::FieldMask mask;
  mask.mutable_paths()->Assign(paths.begin(), paths.end());
  return mask;
}

void CreationOptions::Declare(CLI::App& command, const std::string& default_method) {
  CLI::App& group = *command.add_option_group("Session");
  group_ = &group;
  method_ = default_method;
  group.add_option("--method", method_, "One of those that `gradus methods` lists")
      ->capture_default_str()
      ->required(default_method.empty());
  auto* start =
      group.add_option("--start", start_, "A file with the initial point, or - for standard input");
  group.add_option("--dimension", dimension_, "Start at zero, in this many parameters")
      ->check(CLI::Range(int64_t{1}, int64_t{core::kMaxDimension}).description(""))
      ->excludes(start);
  group.add_option("--type", type_, "Of the state")
      ->capture_default_str()
      ->transform(CLI::IsMember({"float64", "float32"}, CLI::ignore_case));
  group.add_flag("--ephemeral", ephemeral_, "Keep the session in the server's memory only");
  settings_.Declare(group, /*can_unset=*/false);
}

bool CreationOptions::given() const { return group_->count_all() > 0; }

absl::StatusOr<Session> CreationOptions::Create(const Client& client,
                                                const CreateOptions& options) const {
  v1::SessionSpec spec;
  spec.set_data_type(type_ == "float32" ? v1::DATA_TYPE_FLOAT32 : v1::DATA_TYPE_FLOAT64);
  spec.set_ephemeral(ephemeral_);
  GRADUS_RETURN_IF_ERROR(settings_.Fill(method_, spec).status());
  if (dimension_ > 0) return client.CreateAtZero(spec, dimension_, options);
  if (start_.empty())
    return core::Error(
        core::kBadRequest,
        "say where to start: --start FILE, or --dimension N for zeros. To change a session "
        "that exists, use `gradus set`");
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd start, ReadVector(start_));
  return client.Create(spec, start, options);
}

}  // namespace gradus::cli
