#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gradus::core {

// A few values by name, in the order in which they were first set. Cheaper to copy and to search
// than a map at the sizes that states and hyperparameter lists have.
template <class T>
class Named {
 public:
  using Entry = std::pair<std::string, T>;

  Named() = default;
  Named(std::initializer_list<Entry> entries) : entries_(entries) {}

  const T* Find(std::string_view name) const {
    const auto found = std::ranges::find(entries_, name, &Entry::first);
    return found == entries_.end() ? nullptr : &found->second;
  }

  // T{} if there is no such name.
  const T& operator[](std::string_view name) const {
    static const T kAbsent{};
    const T* found = Find(name);
    return found != nullptr ? *found : kAbsent;
  }

  // The name must be there.
  T& At(std::string_view name) { return std::ranges::find(entries_, name, &Entry::first)->second; }

  void Set(std::string_view name, T value) {
    const auto found = std::ranges::find(entries_, name, &Entry::first);
    if (found != entries_.end()) {
      found->second = std::move(value);
      return;
    }
    if (entries_.empty()) entries_.reserve(4);
    entries_.emplace_back(name, std::move(value));
  }

  void Erase(std::string_view name) {
    std::erase_if(entries_, [name](const Entry& entry) { return entry.first == name; });
  }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }
  bool operator==(const Named&) const = default;

  static void Fields(auto& archive, auto& self) { archive(self.entries_); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace gradus::core
