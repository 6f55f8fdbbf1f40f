#include "gradus/core/format/messages.h"

#include <absl/functional/function_ref.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <stdexcept>

namespace gradus::format {
namespace {

using google::protobuf::Duration;
using google::protobuf::util::TimeUtil;
using Finding = std::optional<std::string>;

// Gives the first thing that `inspect` finds in `message` or in any message below it.
Finding Search(const Message& message, const google::protobuf::Descriptor* skipped,
               absl::FunctionRef<Finding(const Message&)> inspect) {
  if (Finding found = inspect(message)) return found;
  for (const FieldDescriptor* field : SetFields(message)) {
    if (field->message_type() == nullptr || field->message_type() == skipped) continue;
    const int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      if (Finding found = Search(detail::GetChild({message, field, i}), skipped, inspect))
        return found;
    }
  }
  return std::nullopt;
}

std::string NameOf(const Message& message) { return std::string(message.GetDescriptor()->name()); }

}  // namespace

std::vector<const FieldDescriptor*> SetFields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

Finding FindUnknownField(const Message& message, const google::protobuf::Descriptor* skipped) {
  return Search(message, skipped, [](const Message& part) -> Finding {
    const auto& unknown = part.GetReflection()->GetUnknownFields(part);
    if (unknown.empty()) return std::nullopt;
    return fmt::format("{} has field number {}, which release {} does not know", NameOf(part),
                       unknown.field(0).number(), GRADUS_VERSION);
  });
}

Finding FindUnknownEnumValue(const Message& message) {
  return Search(message, nullptr, [](const Message& part) -> Finding {
    for (int i = 0; i < part.GetDescriptor()->field_count(); ++i) {
      const FieldDescriptor* field = part.GetDescriptor()->field(i);
      if (field->enum_type() == nullptr || field->is_repeated()) continue;
      const int number = part.GetReflection()->GetEnumValue(part, field);
      if (field->enum_type()->FindValueByNumber(number) != nullptr) continue;
      return fmt::format("{}.{} has the value {}, which release {} does not know", NameOf(part),
                         std::string(field->name()), number, GRADUS_VERSION);
    }
    return std::nullopt;
  });
}

uint32_t VectorTable::Add(const core::Vector& vector) {
  if (vector.empty()) return 0;
  const auto [place, added] =
      places_.try_emplace({vector.bytes().data(), vector.size()}, vectors_.size() + 1);
  if (added) vectors_.push_back(vector);
  return place->second;
}

uint32_t VectorTable::Find(const core::Vector& vector) const {
  const auto place = places_.find({vector.bytes().data(), vector.size()});
  return place != places_.end() ? place->second : 0;
}

namespace detail {

std::vector<const FieldDescriptor*> FindFields(std::string_view names, const Message& message) {
  const auto& type = *message.GetDescriptor();
  std::vector<const FieldDescriptor*> fields;
  const std::vector<std::string> members =
      absl::StrSplit(std::string(names), absl::ByAnyChar(", "), absl::SkipEmpty());
  for (std::string name : members) {
    if (name.ends_with('_')) name.pop_back();
    const auto* oneof = type.FindOneofByName(name);
    fields.push_back(oneof != nullptr ? oneof->field(0) : type.FindFieldByName(name));
    // No input can cause this: the struct and its .proto file disagree.
    if (fields.back() == nullptr) throw std::logic_error(NameOf(message) + " has no field " + name);
  }
  return fields;
}

// Protobuf's reflection has four differently named calls for each type.
#define GRADUS_SCALAR_FIELD(Type, Parameter, Name)                                     \
  void Put(Parameter value, Message& message, const FieldDescriptor* field) {          \
    const auto& reflection = *message.GetReflection();                                 \
    field->is_repeated() ? reflection.Add##Name(&message, field, value)                \
                         : reflection.Set##Name(&message, field, value);               \
  }                                                                                    \
  void Get(const Place& place, std::add_lvalue_reference_t<Type> value) {              \
    const auto& [message, field, index] = place;                                       \
    const auto& reflection = *message.GetReflection();                                 \
    value = field->is_repeated() ? reflection.GetRepeated##Name(message, field, index) \
                                 : reflection.Get##Name(message, field);               \
  }
GRADUS_SCALAR_FIELD(bool, bool, Bool)
GRADUS_SCALAR_FIELD(double, double, Double)
GRADUS_SCALAR_FIELD(int64_t, int64_t, Int64)
GRADUS_SCALAR_FIELD(uint32_t, uint32_t, UInt32)
GRADUS_SCALAR_FIELD(uint64_t, uint64_t, UInt64)
GRADUS_SCALAR_FIELD(std::string, const std::string&, String)
#undef GRADUS_SCALAR_FIELD

void Put(std::chrono::microseconds value, Message& message, const FieldDescriptor* field) {
  PutChild(message, field).CopyFrom(TimeUtil::MicrosecondsToDuration(value.count()));
}

// A duration that is out of range is clamped, so that the check of its setting refuses it.
void Get(const Place& place, std::chrono::microseconds& value) {
  constexpr int64_t kLongest = TimeUtil::kDurationMaxSeconds;
  Duration duration;
  duration.CopyFrom(GetChild(place));
  value = std::chrono::seconds(std::clamp(duration.seconds(), -kLongest, kLongest)) +
          std::chrono::microseconds(duration.nanos() / 1000);
}

Message& PutChild(Message& message, const FieldDescriptor* field) {
  const auto& reflection = *message.GetReflection();
  // As in Choose.
  if (field->real_containing_oneof() != nullptr && !reflection.HasField(message, field))
    reflection.SetAllocatedMessage(&message, reflection.GetMessage(message, field).New(), field);
  return field->is_repeated() ? *reflection.AddMessage(&message, field)
                              : *reflection.MutableMessage(&message, field);
}

const Message& GetChild(const Place& place) {
  const auto& [message, field, index] = place;
  const auto& reflection = *message.GetReflection();
  return field->is_repeated() ? reflection.GetRepeatedMessage(message, field, index)
                              : reflection.GetMessage(message, field);
}

}  // namespace detail
}  // namespace gradus::format
