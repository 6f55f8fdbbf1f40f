#include "gradus/client/cli/output.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include <algorithm>

#include "gradus/client/cli/formats/files.h"
#include "gradus/client/cli/formats/numbers.h"
#include "gradus/client/cli/spec_options.h"

namespace gradus::cli {
namespace {

// A row for each field that is set.
void AddFields(const google::protobuf::Message& message, Table& rows) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const auto* field : fields) {
    std::string text;
    google::protobuf::TextFormat::PrintFieldValueToString(message, field, -1, &text);
    rows.push_back({"  " + field->name(), text});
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
  options.always_print_primitive_fields = true;
  std::string json;
  google::protobuf::util::MessageToJsonString(message, &json, options);
  return json;
}

void PrintJson(const google::protobuf::Message& message) { fmt::print("{}\n", JsonText(message)); }

google::protobuf::Value JsonValue(const google::protobuf::Message& message) {
  google::protobuf::Value value;
  google::protobuf::util::JsonStringToMessage(JsonText(message), &value);
  return value;
}

google::protobuf::Value JsonValue(const Eigen::VectorXd& numbers) {
  google::protobuf::Value value;
  auto& list = *value.mutable_list_value();
  for (const double number : numbers) list.add_values()->set_number_value(number);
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
    AddFields(**table, rows);
  rows.push_back(
      {"parameters", fmt::format("{} {}", session.dimension(),
                                 InWords(v1::DataType_Name(spec.data_type()), "DATA_TYPE_"))});
  rows.push_back({"stop rules", spec.stop().ByteSizeLong() == 0 ? "defaults" : ""});
  AddFields(spec.stop(), rows);
  for (const auto& [name, side] : {std::pair("lower bound", spec.bounds().lower()),
                                   std::pair("upper bound", spec.bounds().upper())}) {
    if (!side.values().empty())
      rows.push_back({name, fmt::format("{}", fmt::join(side.values(), " "))});
  }
  if (spec.has_schedule()) rows.push_back({"schedule", spec.schedule().ShortDebugString()});
  if (spec.has_clipping()) rows.push_back({"clipping", spec.clipping().ShortDebugString()});
  for (const v1::Group& group : spec.groups()) rows.push_back({"group", group.ShortDebugString()});
  if (spec.has_workers()) rows.push_back({"workers", spec.workers().ShortDebugString()});
  if (spec.row_size() > 0) rows.push_back({"row size", std::to_string(spec.row_size())});
  rows.push_back(
      {"kept", (spec.ephemeral() ? "in memory only" : "on disk") +
                   (spec.has_ttl() ? ", until unused for " + TimeUtil::ToString(spec.ttl()) : "")});
  rows.push_back(
      {"state", StateName(progress) +
                    (progress.stop_reason().empty() ? "" : ": " + progress.stop_reason())});
  rows.push_back(
      {"steps", fmt::format("{} ({} iterations)", progress.steps(), progress.iterations())});
  rows.push_back({"value", Brief(progress.has_value(), progress.value())});
  rows.push_back({"max|g|", Brief(progress.has_gradient_norm(), progress.gradient_norm())});
  rows.push_back({"updated", TimeUtil::ToString(
                                 TimeUtil::SecondsToTimestamp(session.update_time().seconds()))});
  PrintTable(rows);
}

void PrintModes(const std::vector<v1::Mode>& modes) {
  Table rows{{}, {"CURVATURE", "RATE", "REGIME", "DAMPING", "CRITICAL MOMENTUM", "ROOTS"}};
  for (const v1::Mode& mode : modes) {
    const v1::Mode::Root& root = mode.roots(1);
    rows.push_back({Brief(true, mode.curvature()), Brief(true, mode.rate()),
                    InWords(v1::Regime_Name(mode.regime()), "REGIME_"),
                    InWords(v1::Damping_Name(mode.damping()), "DAMPING_"),
                    Brief(true, mode.critical_momentum()),
                    root.imaginary() != 0
                        ? fmt::format("{:.4g} +/- {:.4g}i", root.real(), root.imaginary())
                        : fmt::format("{:.4g}, {:.4g}", mode.roots(0).real(), root.real())});
  }
  PrintTable(rows);
}

absl::Status PrintSolution(const Context& context, const Session& session, const std::string& path,
                           const std::optional<Rows>& rows) {
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd solution, session.Solution(rows));
  if (!context.json) return WriteFile(path, FormatVector(solution));
  google::protobuf::Struct result;
  (*result.mutable_fields())["solution"] = JsonValue(solution);
  (*result.mutable_fields())["progress"] = JsonValue(session.progress());
  return WriteFile(path, JsonText(result) + "\n");
}

std::string InWords(const std::string& enum_name, std::string_view prefix) {
  std::string words =
      absl::AsciiStrToLower(enum_name.substr(std::min(prefix.size(), enum_name.size())));
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string StateName(const v1::Progress& progress) {
  if (progress.state() == v1::SESSION_STATE_UNSPECIFIED) return "damaged";
  return InWords(v1::SessionState_Name(progress.state()), "SESSION_STATE_");
}

std::string MethodName(const v1::SessionSpec& spec) {
  const auto* field = v1::Method::descriptor()->FindFieldByNumber(spec.method().kind_case());
  return field != nullptr ? field->name() : "-";
}

std::string Brief(bool present, double number) {
  return present ? fmt::format("{:.6g}", number) : "-";
}

std::string Summary(const v1::Progress& progress) {
  return fmt::format("step {}  value {}  max|g| {}", progress.steps(),
                     Brief(progress.has_value(), progress.value()),
                     Brief(progress.has_gradient_norm(), progress.gradient_norm()));
}

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (terminal_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::Show(const std::string& label, const v1::Progress& progress) {
  const auto now = std::chrono::steady_clock::now();
  if (now < due_) return;
  due_ = now + std::chrono::milliseconds(terminal_ ? 50 : 2000);
  fmt::print(stderr, "{}{}  {}{}", terminal_ ? "\r" : "", label, Summary(progress),
             terminal_ ? "\033[K" : "\n");
}

}  // namespace gradus::cli
