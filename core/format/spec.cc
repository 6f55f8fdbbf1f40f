#include "gradus/core/format/spec.h"

#include <absl/strings/escaping.h>

#include <locale>

#include "gradus/core/base/digest.h"

namespace gradus::format {
namespace {

using Decay = core::Schedule::Decay;

// Hyperparameters are all doubles in core, whatever their types in the API.
double GetNumber(const Message& message, const FieldDescriptor* field) {
  const auto& reflection = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, field) ? 1 : 0;
    case FieldDescriptor::CPPTYPE_UINT32:
      return reflection.GetUInt32(message, field);
    default:
      return reflection.GetDouble(message, field);
  }
}

void SetNumber(double value, Message& message, const FieldDescriptor* field) {
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return detail::Put(value != 0, message, field);
    case FieldDescriptor::CPPTYPE_UINT32:
      return detail::Put(static_cast<uint32_t>(value), message, field);
    default:
      return detail::Put(value, message, field);
  }
}

constexpr size_t kLongestName = 128;

bool IsUtf8(const std::string& text) {
  using Converter = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const std::u8string bytes(text.begin(), text.end());
  std::mbstate_t state{};
  return std::use_facet<Converter>(std::locale::classic())
             .length(state, bytes.data(), bytes.data() + bytes.size(), bytes.size()) ==
         std::ssize(bytes);
}

core::Schedule ScheduleFrom(const v1::Schedule& schedule) {
  const uint64_t warmup = schedule.warmup_steps();
  if (schedule.has_cosine())
    return {warmup, Decay::kCosine, schedule.cosine().steps(), schedule.cosine().final_factor()};
  if (schedule.has_linear())
    return {warmup, Decay::kLinear, schedule.linear().steps(), schedule.linear().final_factor()};
  if (schedule.has_staircase())
    return {warmup, Decay::kStaircase, schedule.staircase().every(), schedule.staircase().factor()};
  return {warmup};
}

void WriteSchedule(const core::Schedule& schedule, v1::Schedule& out) {
  out.set_warmup_steps(schedule.warmup_steps);
  if (schedule.decay == Decay::kStaircase) {
    out.mutable_staircase()->set_every(schedule.steps);
    out.mutable_staircase()->set_factor(schedule.factor);
  } else if (schedule.decay != Decay::kNone) {
    v1::Schedule::Ramp& ramp =
        schedule.decay == Decay::kCosine ? *out.mutable_cosine() : *out.mutable_linear();
    ramp.set_steps(schedule.steps);
    ramp.set_final_factor(schedule.factor);
  }
}

template <class T>
T ValueAt(const detail::Place& place) {
  T value{};
  detail::Get(place, value);
  return value;
}

// Protobuf's own text format is not stable from one version to the next.
std::string FieldText(const Message& message, const FieldDescriptor* field);

std::string ValueText(const detail::Place& place) {
  switch (place.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return fmt::to_string(ValueAt<bool>(place));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return fmt::to_string(ValueAt<double>(place));
    case FieldDescriptor::CPPTYPE_UINT32:
      return fmt::to_string(ValueAt<uint32_t>(place));
    case FieldDescriptor::CPPTYPE_UINT64:
      return fmt::to_string(ValueAt<uint64_t>(place));
    case FieldDescriptor::CPPTYPE_STRING:
      return core::Quote(ValueAt<std::string>(place));
    case FieldDescriptor::CPPTYPE_ENUM:
      return std::string(
          place.message.GetReflection()->GetEnum(place.message, place.field)->name());
    default:
      break;
  }
  if (place.field->message_type() == google::protobuf::Duration::descriptor()) {
    const auto duration = ValueAt<std::chrono::microseconds>(place);
    return fmt::format("{}s", static_cast<double>(duration.count()) / 1e6);
  }
  const Message& child = detail::GetChild(place);
  std::vector<std::string> parts;
  for (const FieldDescriptor* field : SetFields(child))
    parts.push_back(std::string(field->name()) + " " + FieldText(child, field));
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

std::string FieldText(const Message& message, const FieldDescriptor* field) {
  if (!field->is_repeated()) return ValueText({message, field});
  std::vector<std::string> items(message.GetReflection()->FieldSize(message, field));
  for (int i = 0; i < std::ssize(items); ++i) items[i] = ValueText({message, field, i});
  return fmt::format("[{}]", fmt::join(items, ", "));
}

}  // namespace

std::string AsUtf8(const std::string& text) { return IsUtf8(text) ? text : absl::CHexEscape(text); }

v1::DataType ToProto(core::DataType type) {
  return type == core::DataType::kFloat64 ? v1::DATA_TYPE_FLOAT64 : v1::DATA_TYPE_FLOAT32;
}

void ToProto(const core::Spec& spec, v1::SessionSpec& out) {
  Message& table = detail::PutChild(*out.mutable_method(),
                                    v1::Method::descriptor()->FindFieldByName(spec.method));
  for (const auto& [name, value] : spec.hyperparameters)
    SetNumber(value, table, table.GetDescriptor()->FindFieldByName(name));
  out.set_data_type(ToProto(spec.data_type));
  if (spec.schedule != core::Schedule{}) WriteSchedule(spec.schedule, *out.mutable_schedule());
  ToMessage(spec, out);
  // A C++ program can give a name in any encoding, but protobuf cannot read back what is not UTF-8.
  const auto escape = [](std::string& name) {
    if (!IsUtf8(name)) name = AsUtf8(name).substr(0, kLongestName);
  };
  for (v1::Group& group : *out.mutable_groups()) escape(*group.mutable_name());
  std::ranges::for_each(*out.mutable_names(), escape);
}

absl::StatusOr<core::Spec> FromProto(const v1::SessionSpec& spec) {
  const auto kind = SetFields(spec.method());
  if (kind.empty()) {
    return core::Error(core::kBadSetting,
                       "spec.method is unset; choose one, such as adam or lbfgs");
  }
  if (static_cast<unsigned>(spec.data_type()) > v1::DATA_TYPE_FLOAT32) {
    return core::Error(core::kBadSetting,
                       "spec.data_type is {}; the state must be FLOAT64 or FLOAT32",
                       static_cast<int>(spec.data_type()));
  }
  auto out = FromMessage<core::Spec>(spec);
  out.method = std::string(kind[0]->name());
  const Message& table = detail::GetChild({spec.method(), kind[0]});
  for (const FieldDescriptor* field : SetFields(table))
    out.hyperparameters.Set(std::string(field->name()), GetNumber(table, field));
  if (spec.data_type() == v1::DATA_TYPE_FLOAT32) out.data_type = core::DataType::kFloat32;
  out.schedule = ScheduleFrom(spec.schedule());
  return out;
}

std::string DescribeSetting(const v1::SessionSpec& spec, const FieldDescriptor* field) {
  constexpr size_t kLongest = 200;
  const std::string text = FieldText(spec, field);
  return text.size() <= kLongest ? text : fmt::format("(digest {:016x})", core::Digest(text));
}

}  // namespace gradus::format
