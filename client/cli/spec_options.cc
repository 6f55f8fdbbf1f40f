#include "gradus/client/cli/spec_options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>

#include "gradus/client/cli/formats/numbers.h"
#include "gradus/core/run.h"

namespace gradus::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// "Learning-Rate" is learning_rate.
std::string FieldName(const std::string& typed) {
  std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  std::ranges::replace(name, '-', '_');
  return name;
}

std::string FieldNames(const Descriptor& type) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.push_back(type.field(i)->name());
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

absl::StatusOr<const FieldDescriptor*> FindHyperparameter(const google::protobuf::Message& table,
                                                          const std::string& method,
                                                          const std::string& name) {
  if (const auto* field = table.GetDescriptor()->FindFieldByName(FieldName(name))) return field;
  return core::Error(core::kBadSetting, "{} has no hyperparameter {}; it has: {}", method,
                     core::Quote(name), FieldNames(*table.GetDescriptor()));
}

absl::Status SetField(google::protobuf::Message& table, const FieldDescriptor* field,
                      const std::string& text) {
  const auto* reflection = table.GetReflection();
  std::string_view expected = "a number";
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
    expected = "true or false";
    if (bool flag = false; absl::SimpleAtob(text, &flag)) reflection->SetBool(&table, field, flag);
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_UINT32) {
    expected = "a whole number";
    if (uint32_t whole = 0; absl::SimpleAtoi(text, &whole))
      reflection->SetUInt32(&table, field, whole);
  } else if (const std::optional<double> number = ParseNumber(text)) {
    reflection->SetDouble(&table, field, *number);
  }
  if (reflection->HasField(table, field)) return absl::OkStatus();
  return core::Error(core::kBadSetting, "{} is {}; it must be {}", field->name(), core::Quote(text),
                     expected);
}

// Whether `name` is a field of SessionSpec, or a path into one.
bool IsSpecPath(const std::string& name) {
  return v1::SessionSpec::descriptor()->FindFieldByName(name.substr(0, name.find('.'))) != nullptr;
}

// `text` is JSON, except that a number or a duration needs no quotes.
absl::Status SetPath(v1::SessionSpec& spec, const std::string& path, const std::string& text) {
  const bool bare =
      text.starts_with('{') || text.starts_with('[') || text == "true" || text == "false";
  std::string json = bare ? text : fmt::format("\"{}\"", absl::CEscape(text));
  const std::vector<std::string> names = absl::StrSplit(path, '.');
  for (auto name = names.rbegin(); name != names.rend(); ++name)
    json = fmt::format("{{\"{}\":{}}}", absl::CEscape(*name), json);
  v1::SessionSpec part;
  if (const auto parsed = google::protobuf::util::JsonStringToMessage(json, &part); !parsed.ok()) {
    const std::string why = parsed.message().as_string();
    return core::Error(core::kBadSetting, "cannot set {} to {}: {}", path, core::Quote(text),
                       why.substr(0, why.find('\n')));
  }
  spec.MergeFrom(part);
  return absl::OkStatus();
}

absl::Status ReadBound(const std::string& number_or_path, v1::Vector& side) {
  if (const std::optional<double> number = ParseNumber(number_or_path)) {
    side.add_values(*number);
    return absl::OkStatus();
  }
  GRADUS_ASSIGN_OR_RETURN(const Eigen::VectorXd values, ReadVector(number_or_path));
  side.mutable_values()->Assign(values.data(), values.data() + values.size());
  return absl::OkStatus();
}

absl::StatusOr<std::string> PathToUnset(v1::SessionSpec& spec, const std::string& method,
                                        const std::string& typed) {
  const std::string name = FieldName(typed);
  if (IsSpecPath(name)) return name;
  if (v1::StopRules::descriptor()->FindFieldByName(name) != nullptr) return "stop." + name;
  if (v1::Bounds::descriptor()->FindFieldByName(name) != nullptr) return "bounds." + name;
  GRADUS_ASSIGN_OR_RETURN(const auto* table, HyperparametersOf(spec, method));
  GRADUS_RETURN_IF_ERROR(FindHyperparameter(*table, method, typed).status());
  return fmt::format("method.{}.{}", method, name);
}

}  // namespace

absl::StatusOr<google::protobuf::Message*> HyperparametersOf(v1::SessionSpec& spec,
                                                             const std::string& method) {
  const auto* field = v1::Method::descriptor()->FindFieldByName(FieldName(method));
  if (field != nullptr)
    return v1::Method::GetReflection()->MutableMessage(spec.mutable_method(), field);
  return core::Error(core::kBadSetting, "there is no method {}; choose from: {}",
                     core::Quote(method), FieldNames(*v1::Method::descriptor()));
}

absl::StatusOr<std::vector<std::string>> Assign(v1::SessionSpec& spec, const std::string& method,
                                                const std::vector<std::string>& assignments) {
  GRADUS_ASSIGN_OR_RETURN(auto* table, HyperparametersOf(spec, method));
  std::vector<std::string> paths;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      return core::Error(core::kBadSetting, "--set takes name=value, not {}",
                         core::Quote(assignment));
    }
    std::string path = FieldName(assignment.substr(0, equals));
    if (v1::StopRules::descriptor()->FindFieldByName(path) != nullptr) path.insert(0, "stop.");
    if (IsSpecPath(path) && !path.starts_with("method")) {
      GRADUS_RETURN_IF_ERROR(SetPath(spec, path, assignment.substr(equals + 1)));
      paths.push_back(path);
      continue;
    }
    GRADUS_ASSIGN_OR_RETURN(const auto* field,
                            FindHyperparameter(*table, method, assignment.substr(0, equals)));
    table->GetReflection()->ClearField(table, field);
    GRADUS_RETURN_IF_ERROR(SetField(*table, field, assignment.substr(equals + 1)));
    paths.push_back(fmt::format("method.{}.{}", method, field->name()));
  }
  return paths;
}

void SettingOptions::Declare(CLI::App& command, bool can_unset) {
  // `gradus set ID beta1=0.8` reads better than `gradus set ID --set beta1=0.8`; both work.
  command
      .add_option(can_unset ? "settings,--set" : "--set", assignments_,
                  "name=value, for a hyperparameter or a path such as schedule.warmup_steps; may "
                  "be repeated")
      ->allow_extra_args(can_unset);
  command.add_option("--gradient-tolerance", gradient_tolerance_,
                     "Stop when max|g| is at most this");
  command.add_option("--value-tolerance", value_tolerance_,
                     "Stop when the value changes by at most this share");
  command.add_option("--max-steps", max_steps_, "Stop after this many evaluations")
      ->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
  command.add_option("--lower", lower_,
                     "The lower bound: a number, or a file with one for each parameter");
  command.add_option("--upper", upper_, "The upper bound, likewise");
  command.add_option("--ttl", ttl_,
                     "Delete the session once unused for this long, such as 90s or 48h");
  if (can_unset) {
    command
        .add_option("--unset", unset_,
                    "Return a setting, such as beta1 or max_steps, to its default")
        ->allow_extra_args(false);
  }
}

absl::StatusOr<google::protobuf::FieldMask> SettingOptions::Fill(const std::string& method,
                                                                 v1::SessionSpec& spec) const {
  GRADUS_ASSIGN_OR_RETURN(std::vector<std::string> paths, Assign(spec, method, assignments_));
  if (gradient_tolerance_) {
    spec.mutable_stop()->set_gradient_tolerance(*gradient_tolerance_);
    paths.emplace_back("stop.gradient_tolerance");
  }
  if (value_tolerance_) {
    spec.mutable_stop()->set_value_tolerance(*value_tolerance_);
    paths.emplace_back("stop.value_tolerance");
  }
  if (max_steps_) {
    spec.mutable_stop()->set_max_steps(*max_steps_);
    paths.emplace_back("stop.max_steps");
  }
  if (lower_) {
    GRADUS_RETURN_IF_ERROR(ReadBound(*lower_, *spec.mutable_bounds()->mutable_lower()));
    paths.emplace_back("bounds.lower");
  }
  if (upper_) {
    GRADUS_RETURN_IF_ERROR(ReadBound(*upper_, *spec.mutable_bounds()->mutable_upper()));
    paths.emplace_back("bounds.upper");
  }
  if (ttl_) {
    absl::Duration ttl;
    if (!absl::ParseDuration(*ttl_, &ttl)) {
      return core::Error(core::kBadSetting, "--ttl is {}; give a number with s, m or h",
                         core::Quote(*ttl_));
    }
    *spec.mutable_ttl() =
        google::protobuf::util::TimeUtil::MicrosecondsToDuration(absl::ToInt64Microseconds(ttl));
    paths.emplace_back("ttl");
  }
  for (const std::string& name : unset_) {
    GRADUS_ASSIGN_OR_RETURN(paths.emplace_back(), PathToUnset(spec, method, name));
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
