// Reads and hashes values in format 1. Numbers are little-endian, and a flag or an enum is one
// byte. A string or a list is a 64-bit length and then its items. An optional is a flag and then
// its value, if it has one. A vector is its type, a 64-bit length and its elements.

#pragma once

#include <ranges>

#include "gradus/core/base/byte_source.h"
#include "gradus/core/base/digest.h"
#include "gradus/core/format/v1/layout.h"

namespace gradus::format1 {

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// The input may be damaged or hostile. After the first fault the reader gives only zeros, so a
// caller checks its status once, at the end.
class Reader {
 public:
  // `consumed` is what the caller has already taken from the start of `source`.
  explicit Reader(core::ByteSource source, std::string_view consumed = "");

  template <class... T>
  Reader& operator()(T&... values) {
    (Get(values), ...);
    return *this;
  }

  // Reads a checksum, and compares it with that of all the bytes before it.
  void VerifyChecksum();

  // Gives the first fault. It is a fault for any input to be left.
  absl::Status Finish();

 private:
  // The limit for a list of anything that is larger in memory than in the file.
  static constexpr uint64_t kLongestList = 1 << 16;

  template <class T>
  void Get(T& value) {
    if constexpr (Scalar<T>) {
      value = T{};
      ReadBytes(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      bool present = false;
      Get(present);
      if (present) Get(value.emplace());
    } else if constexpr (std::ranges::range<T>) {
      const uint64_t most = Scalar<std::ranges::range_value_t<T>> ? UINT64_MAX : kLongestList;
      for (uint64_t left = Length(most); left > 0 && status_.ok(); --left)
        Get(value.emplace_back());
    } else {
      ListMembers(*this, value);
    }
  }
  void Get(bool& value);
  void Get(std::string& text);
  void Get(core::Vector& vector);

  uint64_t Length(uint64_t most);
  void ReadBytes(char* out, size_t size);

  const core::ByteSource source_;
  core::RunningDigest checksum_;
  absl::Status status_;
};

// The digest by which 0.1 checked heads and results, and compared settings. It hashes the encoding
// without the elements of vectors, and then chains the elements of each vector in turn.
class Fingerprint {
 public:
  template <class... T>
  Fingerprint& operator()(const T&... values) {
    (Put(values), ...);
    return *this;
  }

  uint64_t value() const;

 private:
  template <class T>
  void Put(const T& value) {
    if constexpr (Scalar<T>) {
      text_ += core::BytesOf(value);
    } else if constexpr (std::is_same_v<T, core::Vector>) {
      (*this)(value.type(), uint64_t{value.size()});
      if (!value.empty()) vectors_.push_back(value);
    } else if constexpr (requires { value.has_value(); }) {
      Put(value.has_value());
      if (value) Put(*value);
    } else if constexpr (std::ranges::range<T>) {
      Put(uint64_t{value.size()});
      for (const auto& item : value) Put(item);
    } else {
      ListMembers(*this, value);
    }
  }

  std::string text_;
  std::vector<core::Vector> vectors_;
};

// Reads a snapshot or an export to its end. `signature` is its first 12 bytes, which the caller has
// taken from `source` and checked.
absl::StatusOr<Snapshot> ReadSnapshot(const core::ByteSource& source, std::string_view signature);

}  // namespace gradus::format1
