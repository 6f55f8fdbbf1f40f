// Converts between structs that list their members with GRADUS_FIELDS and the protobuf messages
// whose fields have the same names. The types correspond like this:
//
//   a number, a flag or a string   the same
//   an enum                        an enum with the same order, after a zero that means unset
//   std::chrono::microseconds      google.protobuf.Duration
//   Vector                         uint32, its place in a VectorTable
//   a struct                       a message
//   std::optional                  a field with presence
//   std::variant                   a oneof, with its fields in the same order
//   a list                         a repeated field; if optional, a message that holds only that

#pragma once

#include <absl/hash/hash.h>
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/message.h>

#include <chrono>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <variant>
#include <vector>

#include "gradus/core/base/error.h"
#include "gradus/core/base/fields.h"
#include "gradus/core/linalg/vector.h"

namespace gradus::format {

// Sets a member of a oneof to an empty message. Protobuf's own accessor marks the member as set
// before it allocates it, so a failed allocation would leave a wild pointer.
template <class Parent, class Child>
Child& Choose(Parent& parent, void (Parent::*set_allocated)(Child*)) {
  auto* child = new Child;
  (parent.*set_allocated)(child);
  return *child;
}

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Describes a field or an enum value in `message` that this release does not know, if there is one
// at any depth. Messages of the type `skipped` are not entered.
std::optional<std::string> FindUnknownField(const Message& message,
                                            const google::protobuf::Descriptor* skipped = nullptr);
std::optional<std::string> FindUnknownEnumValue(const Message& message);

std::vector<const FieldDescriptor*> SetFields(const Message& message);

// The distinct vectors of a record, in the order in which they were first met. Two vectors are the
// same if they share their elements, so a point that is also the best point is stored once.
class VectorTable {
 public:
  // Gives the vector's place, counted from 1, after adding it if it is new. An empty one is at 0.
  uint32_t Add(const core::Vector& vector);
  // Gives 0 if it is not here.
  uint32_t Find(const core::Vector& vector) const;

  const std::vector<core::Vector>& vectors() const { return vectors_; }

 private:
  std::vector<core::Vector> vectors_;
  // Abseil's own maps do not survive a failed allocation.
  using Elements = std::pair<const char*, size_t>;
  std::unordered_map<Elements, uint32_t, absl::Hash<Elements>> places_;
};

namespace detail {

// Gives the field for each of the comma-separated names. For a oneof, it gives the first field.
std::vector<const FieldDescriptor*> FindFields(std::string_view names, const Message& message);

// Calls `visit` with each member of `value` and its field. A struct has only one type of message.
template <class T>
void ForEachMember(T& value, const Message& message, const auto& visit) {
  static const auto* const fields = new auto(FindFields(T::kFieldNames, message));
  auto field = fields->begin();
  std::apply([&](auto&... members) { (visit(members, *field++), ...); }, value.Fields());
}

template <class T>
concept List = std::ranges::range<T> && !std::is_same_v<T, std::string>;
template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept Variant = requires(T value) { value.valueless_by_exception(); };

// One value of a message: a singular field, or one item of a repeated field.
struct Place {
  const Message& message;
  const FieldDescriptor* field;
  int index = 0;
};

// These set a singular field, or append to a repeated one.
void Put(bool value, Message& message, const FieldDescriptor* field);
void Put(double value, Message& message, const FieldDescriptor* field);
void Put(int64_t value, Message& message, const FieldDescriptor* field);
void Put(uint32_t value, Message& message, const FieldDescriptor* field);
void Put(uint64_t value, Message& message, const FieldDescriptor* field);
void Put(const std::string& value, Message& message, const FieldDescriptor* field);
void Put(std::chrono::microseconds value, Message& message, const FieldDescriptor* field);
Message& PutChild(Message& message, const FieldDescriptor* field);

void Get(const Place& place, bool& value);
void Get(const Place& place, double& value);
void Get(const Place& place, int64_t& value);
void Get(const Place& place, uint32_t& value);
void Get(const Place& place, uint64_t& value);
void Get(const Place& place, std::string& value);
void Get(const Place& place, std::chrono::microseconds& value);
const Message& GetChild(const Place& place);

}  // namespace detail

class MessageWriter {
 public:
  // Sets the fields of `message` that `value` has members for.
  template <core::HasFields T>
  void Write(const T& value, Message& message) {
    detail::ForEachMember(value, message, [&](const auto& member, const FieldDescriptor* field) {
      WriteMember(member, message, field);
    });
  }

  VectorTable& table() { return table_; }

 private:
  template <class T>
  void WriteMember(const T& member, Message& message, const FieldDescriptor* field) {
    if constexpr (detail::Optional<T>) {
      if (member) WriteValue(*member, message, field);
    } else if constexpr (detail::Variant<T>) {
      field = field->containing_oneof()->field(static_cast<int>(member.index()));
      std::visit([&](const auto& choice) { WriteValue(choice, message, field); }, member);
    } else if constexpr (detail::List<T>) {
      for (const auto& item : member) WriteValue(item, message, field);
    } else {
      // An empty text is the default, and setting it would cost every step's reply an allocation.
      if constexpr (std::is_same_v<T, std::string>) {
        if (member.empty()) return;
      }
      WriteValue(member, message, field);
      if constexpr (core::HasFields<T>) {
        if (detail::GetChild({message, field}).ByteSizeLong() == 0)
          message.GetReflection()->ClearField(&message, field);
      }
    }
  }

  template <class T>
  void WriteValue(const T& value, Message& message, const FieldDescriptor* field) {
    if constexpr (core::HasFields<T>) {
      Write(value, detail::PutChild(message, field));
    } else if constexpr (detail::List<T>) {
      WriteMember(value, detail::PutChild(message, field), field->message_type()->field(0));
    } else if constexpr (std::is_same_v<T, core::Vector>) {
      detail::Put(table_.Add(value), message, field);
    } else if constexpr (std::is_enum_v<T>) {
      message.GetReflection()->SetEnumValue(&message, field, static_cast<int>(value) + 1);
    } else {
      detail::Put(value, message, field);
    }
  }

  VectorTable table_;
};

// A place that is not in the table reads as an empty vector, which the checks on a state refuse
// wherever a vector is needed.
class MessageReader {
 public:
  explicit MessageReader(std::span<const core::Vector> table = {}) : table_(table) {}

  // Sets the members of `value`, which must be as it was constructed.
  template <core::HasFields T>
  void Read(const Message& message, T& value) const {
    detail::ForEachMember(value, message, [&](auto& member, const FieldDescriptor* field) {
      ReadMember(message, field, member);
    });
  }

  template <core::HasFields T>
  T Read(const Message& message) const {
    T value;
    Read(message, value);
    return value;
  }

  core::Vector VectorAt(uint32_t place) const {
    return place > 0 && place <= table_.size() ? table_[place - 1] : core::Vector();
  }

 private:
  template <class T>
  void ReadMember(const Message& message, const FieldDescriptor* field, T& member) const {
    const auto& reflection = *message.GetReflection();
    if constexpr (detail::Optional<T>) {
      if (reflection.HasField(message, field))
        ReadValue({message, field}, member.emplace(typename T::value_type()));
    } else if constexpr (detail::Variant<T>) {
      [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
        const auto choice = [&](int index) { return field->containing_oneof()->field(index); };
        ((reflection.HasField(message, choice(kIndex))
              ? ReadValue({message, choice(kIndex)}, member.template emplace<kIndex>())
              : void()),
         ...);
      }(std::make_index_sequence<std::variant_size_v<T>>());
    } else if constexpr (detail::List<T>) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        ReadValue({message, field, i}, member.emplace_back());
    } else {
      ReadValue({message, field}, member);
    }
  }

  template <class T>
  void ReadValue(const detail::Place& place, T& value) const {
    if constexpr (core::HasFields<T>) {
      Read(detail::GetChild(place), value);
    } else if constexpr (detail::List<T>) {
      ReadMember(detail::GetChild(place), place.field->message_type()->field(0), value);
    } else if constexpr (std::is_same_v<T, core::Vector>) {
      uint32_t number = 0;
      detail::Get(place, number);
      value = VectorAt(number);
    } else if constexpr (std::is_enum_v<T>) {
      const int number = place.message.GetReflection()->GetEnumValue(place.message, place.field);
      value = static_cast<T>(std::max(number, 1) - 1);
    } else {
      detail::Get(place, value);
    }
  }

  std::span<const core::Vector> table_;
};

// Shorthands for structs that hold no vectors.
void ToMessage(const core::HasFields auto& value, Message& message) {
  MessageWriter().Write(value, message);
}

template <core::HasFields T>
T FromMessage(const Message& message) {
  return MessageReader().Read<T>(message);
}

}  // namespace gradus::format
