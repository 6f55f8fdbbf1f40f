// Settings and states are plain data that can list their own members. That list is all that
// core/format/ needs in order to store a struct, or to send it over the API.

#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

// Lists the members of a struct. Each is matched with the protobuf field of the same name, less any
// trailing underscore.
#define GRADUS_FIELDS(...)                                      \
  static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
  auto Fields() { return std::tie(__VA_ARGS__); }               \
  auto Fields() const { return std::tie(__VA_ARGS__); }

namespace gradus::core {

template <class T>
concept HasFields = requires { T::kFieldNames; };

// A few values by name, in the order in which they were first set. It is for names that come from a
// method's own table, and is cheaper to copy and to search than a map at those sizes.
template <class T>
class Named {
 public:
  struct Entry {
    std::string name;
    T value;

    bool operator==(const Entry&) const = default;
    GRADUS_FIELDS(name, value)
  };

  Named() = default;
  Named(std::initializer_list<Entry> entries) : entries_(entries) {}

  const T* Find(std::string_view name) const {
    const auto found = std::ranges::find(entries_, name, &Entry::name);
    return found == entries_.end() ? nullptr : &found->value;
  }

  // Gives T{} if there is no such name.
  const T& operator[](std::string_view name) const {
    static const T kAbsent{};
    const T* found = Find(name);
    return found != nullptr ? *found : kAbsent;
  }

  void Set(std::string_view name, T value) {
    const auto found = std::ranges::find(entries_, name, &Entry::name);
    if (found != entries_.end()) {
      found->value = std::move(value);
    } else {
      entries_.push_back({std::string(name), std::move(value)});
    }
  }

  void Erase(std::string_view name) {
    const auto found = std::ranges::find(entries_, name, &Entry::name);
    if (found != entries_.end()) entries_.erase(found);
  }

  Entry& emplace_back() { return entries_.emplace_back(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }

  bool operator==(const Named&) const = default;

 private:
  absl::InlinedVector<Entry, 2> entries_;
};

}  // namespace gradus::core
