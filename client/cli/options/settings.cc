#include "gradus/client/cli/options/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/ranges.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "gradus/client/cli/formats/numbers.h"

namespace gradus::cli {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::Duration;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Turns a name as it was typed, such as "Learning-Rate", into that of a field.
std::string FieldName(const std::string& typed) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed)),
                             {{"-", "_"}});
}

std::string FieldNames(const Descriptor& type) {
  std::vector<std::string> names;
  names.reserve(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names.emplace_back(type.field(i)->name());
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

bool IsScalar(const FieldDescriptor& field) {
  return !field.is_repeated() &&
         (field.message_type() == nullptr || field.message_type() == Duration::descriptor());
}

// A keyword is the name of its field, unless that name says too little or is already taken.
std::string KeywordFor(const std::string& path, const std::vector<Setting>& earlier) {
  if (path == "workers.count") return "workers";
  if (path == "workers.rounds.timeout") return "round_timeout";
  std::string name = path.substr(path.rfind('.') + 1);
  if (std::ranges::count(earlier, name, &Setting::keyword) == 0) return name;
  return absl::StrReplaceAll(path, {{".", "_"}});
}

void CollectSettings(const Descriptor& type, const std::string& prefix,
                     std::vector<Setting>& found) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    const std::string path = prefix + std::string(field->name());
    // The first three have options of their own. A schedule's fields make sense only with a path.
    if (path == "method" || path == "data_type" || path == "ephemeral" || path == "schedule")
      continue;
    if (IsScalar(*field)) {
      found.push_back({KeywordFor(path, found), path, field});
    } else if (!field->is_repeated() && field->message_type() != v1::Vector::descriptor()) {
      CollectSettings(*field->message_type(), path + ".", found);
    }
  }
}

// Gives the field at `path`, or null if there is none.
const FieldDescriptor* FindField(const std::string& path) {
  const Descriptor* type = v1::SessionSpec::descriptor();
  const FieldDescriptor* field = nullptr;
  for (const auto name : absl::StrSplit(path, '.')) {
    field = type == nullptr ? nullptr : type->FindFieldByName(std::string(name));
    if (field == nullptr) return nullptr;
    type = field->is_repeated() ? nullptr : field->message_type();
  }
  return field;
}

// Sets a scalar field. If `text` does not suit the field, gives a phrase for what would.
std::optional<std::string> ParseInto(Message& message, const FieldDescriptor* field,
                                     const std::string& text) {
  using google::protobuf::Reflection;
  const Reflection& reflection = *message.GetReflection();
  const auto set_integer = [&]<class Integer>(
                               void (Reflection::*set)(Message*, const FieldDescriptor*, Integer)
                                   const) -> std::optional<std::string> {
    Integer number = 0;
    if (!absl::SimpleAtoi(text, &number))
      return fmt::format("a whole number{}",
                         std::is_signed_v<Integer> ? "" : " that is not negative");
    (reflection.*set)(&message, field, number);
    return std::nullopt;
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return set_integer(&Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return set_integer(&Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT32:
      return set_integer(&Reflection::SetUInt32);
    case FieldDescriptor::CPPTYPE_UINT64:
      return set_integer(&Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
    case FieldDescriptor::CPPTYPE_FLOAT: {
      const std::optional<double> number = ParseNumber(text);
      if (!number) return "a number";
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
        reflection.SetDouble(&message, field, *number);
      } else {
        reflection.SetFloat(&message, field, static_cast<float>(*number));
      }
      break;
    }
    case FieldDescriptor::CPPTYPE_BOOL: {
      bool flag = false;
      if (!absl::SimpleAtob(text, &flag)) return "true or false";
      reflection.SetBool(&message, field, flag);
      break;
    }
    case FieldDescriptor::CPPTYPE_STRING:
      reflection.SetString(&message, field, text);
      break;
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto* value = field->enum_type()->FindValueByName(text);
      if (value == nullptr)
        return fmt::format("a value of {}", std::string(field->enum_type()->name()));
      reflection.SetEnum(&message, field, value);
      break;
    }
    case FieldDescriptor::CPPTYPE_MESSAGE: {
      absl::Duration duration;
      if (!absl::ParseDuration(text, &duration)) return "a number with s, m or h";
      reflection.MutableMessage(&message, field)
          ->CopyFrom(google::protobuf::util::TimeUtil::MicrosecondsToDuration(
              absl::ToInt64Microseconds(duration)));
      break;
    }
  }
  return std::nullopt;
}

// Sets a message or a list from JSON.
absl::Status SetFromJson(v1::SessionSpec& spec, const std::string& path, const std::string& text) {
  const bool is_json = text.starts_with('{') || text.starts_with('[');
  std::string json = is_json ? text : fmt::format("\"{}\"", absl::CEscape(text));
  const std::vector<std::string> names = absl::StrSplit(path, '.');
  for (auto name = names.rbegin(); name != names.rend(); ++name)
    json = fmt::format("{{\"{}\":{}}}", absl::CEscape(*name), json);
  v1::SessionSpec part;
  if (const auto parsed = google::protobuf::util::JsonStringToMessage(json, &part); !parsed.ok()) {
    const std::string why(parsed.message());
    return core::Error(core::kBadSetting, "cannot set {} to {}: {}", path, core::Quote(text),
                       why.substr(0, why.find('\n')));
  }
  spec.MergeFrom(part);
  return absl::OkStatus();
}

}  // namespace

const std::vector<Setting>& ScalarSettings() {
  static const std::vector<Setting> kSettings = [] {
    std::vector<Setting> found;
    CollectSettings(*v1::SessionSpec::descriptor(), "", found);
    return found;
  }();
  return kSettings;
}

absl::Status SetScalar(v1::SessionSpec& spec, const std::string& path, const std::string& text,
                       const std::string& label) {
  const std::vector<std::string> names = absl::StrSplit(path, '.');
  Message* parent = &spec;
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    parent = parent->GetReflection()->MutableMessage(
        parent, parent->GetDescriptor()->FindFieldByName(names[i]));
  }
  const auto expected = ParseInto(*parent, FindField(path), text);
  if (!expected) return absl::OkStatus();
  return core::Error(core::kBadSetting, "{} is {}; it must be {}", label, core::Quote(text),
                     *expected);
}

std::string MethodName(const v1::SessionSpec& spec) {
  const auto* field = v1::Method::descriptor()->FindFieldByNumber(spec.method().kind_case());
  return field != nullptr ? std::string(field->name()) : "-";
}

const v1::MethodInfo& FindMethodInfo(const v1::GetServerInfoResponse& info,
                                     const std::string& method) {
  for (const v1::MethodInfo& candidate : info.methods()) {
    if (candidate.name() == method) return candidate;
  }
  return v1::MethodInfo::default_instance();
}

absl::StatusOr<Message*> HyperparametersOf(v1::SessionSpec& spec, const std::string& method) {
  const auto* field = v1::Method::descriptor()->FindFieldByName(FieldName(method));
  if (field != nullptr)
    return v1::Method::GetReflection()->MutableMessage(spec.mutable_method(), field);
  return core::Error(core::kBadSetting, "there is no method {}; choose from: {}",
                     core::Quote(method), FieldNames(*v1::Method::descriptor()));
}

absl::StatusOr<std::string> ResolvePath(const std::string& method, const std::string& typed) {
  std::string name = FieldName(typed);
  if (FindField(name.substr(0, name.find('.'))) != nullptr) return name;
  v1::SessionSpec spec;
  GRADUS_ASSIGN_OR_RETURN(const Message* table, HyperparametersOf(spec, method));
  if (table->GetDescriptor()->FindFieldByName(name) != nullptr)
    return fmt::format("method.{}.{}", MethodName(spec), name);
  for (const Setting& setting : ScalarSettings()) {
    if (setting.keyword == name) return setting.path;
  }
  if (FindField("bounds." + name) != nullptr) return "bounds." + name;
  return core::Error(core::kBadSetting, "{} has no hyperparameter {}; it has: {}", method,
                     core::Quote(typed), FieldNames(*table->GetDescriptor()));
}

absl::StatusOr<std::vector<std::string>> Assign(v1::SessionSpec& spec, const std::string& method,
                                                const std::vector<std::string>& assignments) {
  GRADUS_RETURN_IF_ERROR(HyperparametersOf(spec, method).status());
  const std::string own_hyperparameters = fmt::format("method.{}.", MethodName(spec));
  std::vector<std::string> paths;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) {
      return core::Error(core::kBadSetting, "--set takes name=value, not {}",
                         core::Quote(assignment));
    }
    const std::string name = assignment.substr(0, equals);
    const std::string text = assignment.substr(equals + 1);
    GRADUS_ASSIGN_OR_RETURN(const std::string path, ResolvePath(method, name));
    if ((path == "method" || path.starts_with("method.")) &&
        !path.starts_with(own_hyperparameters)) {
      return core::Error(core::kBadSetting, "--set cannot choose the method, which is {}", method);
    }
    const FieldDescriptor* field = FindField(path);
    GRADUS_RETURN_IF_ERROR(field != nullptr && IsScalar(*field)
                               ? SetScalar(spec, path, text, FieldName(name))
                               : SetFromJson(spec, path, text));
    paths.push_back(path);
  }
  return paths;
}

}  // namespace gradus::cli
