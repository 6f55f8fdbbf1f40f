#include "gradus/client/cli/output/print.h"

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::vector<const FieldDescriptor*> FieldsThatAreSet(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

// Writes a field's value on one line. `index` is -1 unless the field is repeated.
std::string FieldText(const Message& message, const FieldDescriptor* field, int index = -1) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  printer.PrintFieldValueToString(message, field, index, &text);
  return text;
}

void AddIndentedFields(const Message& message, Table& rows) {
  for (const auto* field : FieldsThatAreSet(message))
    rows.push_back({"  " + std::string(field->name()), FieldText(message, field)});
}

// Adds a row for each setting that PrintSession has no wording of its own for.
void AddOtherSettings(v1::SessionSpec spec, Table& rows) {
  spec.clear_method();
  spec.clear_data_type();
  spec.clear_stop();
  spec.clear_bounds();
  spec.clear_scales();
  spec.clear_names();
  spec.clear_ephemeral();
  spec.clear_ttl();
  for (const auto* field : FieldsThatAreSet(spec)) {
    std::string label = InWords(std::string(field->name()));
    if (!field->is_repeated()) {
      rows.push_back({label, FieldText(spec, field)});
      continue;
    }
    if (label.ends_with('s')) label.pop_back();  // Each of the "groups" is a "group".
    for (int i = 0; i < v1::SessionSpec::GetReflection()->FieldSize(spec, field); ++i)
      rows.push_back({label, FieldText(spec, field, i)});
  }
}

// Protobuf 26 renamed this option.
void PrintDefaultValues(auto& options) {
  if constexpr (requires { options.always_print_fields_with_no_presence; }) {
    options.always_print_fields_with_no_presence = true;
  } else {
#if GOOGLE_PROTOBUF_VERSION >= 5026000
    options.always_print_fields_with_no_presence = true;
#else
    options.always_print_primitive_fields = true;
#endif
  }
}

}  // namespace

void PrintTable(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    absl::StripTrailingAsciiWhitespace(&line);
    fmt::print("{}\n", line);
  }
}

std::string JsonText(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  PrintDefaultValues(options);
  std::string json;
  static_cast<void>(google::protobuf::util::MessageToJsonString(message, &json, options));
  return json;
}

void PrintJson(const google::protobuf::Message& message) { fmt::print("{}\n", JsonText(message)); }

google::protobuf::Value JsonValue(const google::protobuf::Message& message) {
  google::protobuf::Value value;
  static_cast<void>(google::protobuf::util::JsonStringToMessage(JsonText(message), &value));
  return value;
}

google::protobuf::Value JsonValue(const Eigen::VectorXd& numbers) {
  google::protobuf::Value value;
  auto& list = *value.mutable_list_value();
  for (const double number : numbers) *list.add_values() = JsonValue(number);
  return value;
}

google::protobuf::Value JsonValue(double number) {
  google::protobuf::Value value;
  std::isfinite(number) ? value.set_number_value(number)
                        : value.set_null_value(google::protobuf::NULL_VALUE);
  return value;
}

void PrintSession(const Context& context, const v1::Session& session) {
  if (context.json) {
    PrintJson(session);
    return;
  }
  using google::protobuf::util::TimeUtil;
  v1::SessionSpec spec = session.spec();
  const v1::Progress& progress = session.progress();
  Table rows{{"id", session.id()}, {"method", MethodName(spec)}};
  if (const auto table = HyperparametersOf(spec, MethodName(spec)); table.ok())
    AddIndentedFields(**table, rows);
  rows.push_back(
      {"parameters", fmt::format("{} {}", session.dimension(),
                                 InWords(v1::DataType_Name(spec.data_type()), "DATA_TYPE_"))});
  rows.push_back({"stop rules", spec.stop().ByteSizeLong() == 0 ? "defaults" : ""});
  AddIndentedFields(spec.stop(), rows);
  for (const auto& [name, side] :
       {std::pair("lower bound", spec.bounds().lower()),
        std::pair("upper bound", spec.bounds().upper()), std::pair("scales", spec.scales())}) {
    if (!side.values().empty())
      rows.push_back({name, fmt::format("{}", fmt::join(side.values(), " "))});
  }
  if (!spec.names().empty())
    rows.push_back({"names", fmt::to_string(fmt::join(spec.names(), ", "))});
  AddOtherSettings(spec, rows);
  rows.push_back(
      {"kept", (spec.ephemeral() ? "in memory only" : "on disk") +
                   (spec.has_ttl() ? ", until unused for " + TimeUtil::ToString(spec.ttl()) : "")});
  rows.push_back(
      {"state", StateName(progress) +
                    (progress.stop_reason().empty() ? "" : ": " + progress.stop_reason())});
  rows.push_back(
      {"steps", fmt::format("{} ({} iterations)", progress.steps(), progress.iterations())});
  if (session.jobs_reported() > 0)
    rows.push_back({"jobs", std::to_string(session.jobs_reported())});
  if (session.earliest_step() < progress.steps())
    rows.push_back({"record", fmt::format("whole after step {}", session.earliest_step())});
  rows.push_back({"value", FormatNumber(progress.has_value(), progress.value())});
  rows.push_back({"max|g|", FormatNumber(progress.has_gradient_norm(), progress.gradient_norm())});
  rows.push_back({"updated", TimeUtil::ToString(
                                 TimeUtil::SecondsToTimestamp(session.update_time().seconds()))});
  PrintTable(rows);
}

void PrintModes(const std::vector<v1::Mode>& modes) {
  Table rows{{}, {"CURVATURE", "RATE", "REGIME", "DAMPING", "CRITICAL MOMENTUM", "ROOTS"}};
  for (const v1::Mode& mode : modes) {
    const v1::Mode::Root& root = mode.roots(1);
    rows.push_back({FormatNumber(true, mode.curvature()), FormatNumber(true, mode.rate()),
                    InWords(v1::Regime_Name(mode.regime()), "REGIME_"),
                    InWords(v1::Damping_Name(mode.damping()), "DAMPING_"),
                    FormatNumber(true, mode.critical_momentum()),
                    root.imaginary() != 0
                        ? fmt::format("{:.4g} +/- {:.4g}i", root.real(), root.imaginary())
                        : fmt::format("{:.4g}, {:.4g}", mode.roots(0).real(), root.real())});
  }
  PrintTable(rows);
}

std::string NamedPoint::ToText() const {
  if (names.empty()) return FormatVector(values);
  std::string text;
  for (Eigen::Index i = 0; i < values.size(); ++i)
    text += fmt::format("{:<24} # {}\n", values[i], names[i]);
  return text;
}

void NamedPoint::AddTo(google::protobuf::Struct& object, const std::string& key) const {
  (*object.mutable_fields())[key] = JsonValue(values);
  for (const std::string& name : names)
    (*object.mutable_fields())["names"].mutable_list_value()->add_values()->set_string_value(name);
}

absl::StatusOr<NamedPoint> WithNames(const Context& context, const Session& session,
                                     Eigen::VectorXd values, const std::optional<Rows>& rows) {
  GRADUS_ASSIGN_OR_RETURN(const v1::Session described,
                          context.client.Get(session.id(), session.uid()));
  const auto& all = described.spec().names();
  NamedPoint point{.values = std::move(values)};
  if (all.empty()) return point;
  const auto length = static_cast<size_t>(rows ? session.row_size() : session.dimension());
  for (const uint64_t row : rows.value_or(Rows{0})) {
    const auto first = all.begin() + static_cast<int>(row * length);
    point.names.insert(point.names.end(), first, first + static_cast<int>(length));
  }
  return point;
}

absl::Status PrintSolution(const Context& context, const Session& session, const std::string& path,
                           const std::optional<Rows>& rows) {
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution(rows));
  GRADUS_ASSIGN_OR_RETURN(const NamedPoint point, WithNames(context, session, solution, rows));
  if (!context.json) return WriteFile(path, point.ToText());
  google::protobuf::Struct result;
  point.AddTo(result, "solution");
  (*result.mutable_fields())["progress"] = JsonValue(session.progress());
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd errors,
                          session.Read(v1::POINT_KIND_STANDARD_ERRORS));
  if (errors.size() > 0) (*result.mutable_fields())["standard_errors"] = JsonValue(errors);
  return WriteFile(path, JsonText(result) + "\n");
}

std::string InWords(const std::string& name, std::string_view prefix) {
  std::string words = absl::AsciiStrToLower(name.substr(std::min(prefix.size(), name.size())));
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string StateName(const v1::Progress& progress) {
  if (progress.state() == v1::SESSION_STATE_UNSPECIFIED) return "damaged";
  return InWords(v1::SessionState_Name(progress.state()), "SESSION_STATE_");
}

std::string FormatNumber(bool present, double number) {
  return present ? fmt::format("{:.6g}", number) : "-";
}

std::string FormatProgress(const v1::Progress& progress) {
  return fmt::format("step {}  value {}  max|g| {}", progress.steps(),
                     FormatNumber(progress.has_value(), progress.value()),
                     FormatNumber(progress.has_gradient_norm(), progress.gradient_norm()));
}

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (terminal_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::Show(const std::string& label, const v1::Progress& progress) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_update_) return;
  next_update_ = now + std::chrono::milliseconds(terminal_ ? 50 : 2000);
  fmt::print(stderr, "{}{}  {}{}", terminal_ ? "\r" : "", label, FormatProgress(progress),
             terminal_ ? "\033[K" : "\n");
}

}  // namespace gradus::cli
