// Values to bytes; Reader is the way back. docs/storage.md describes the encoding. A struct takes
// part by listing its members once, for both directions:
//
//   static void Fields(auto& archive, auto& self) { archive(self.a, self.b); }
#pragma once

#include <bit>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradus/core/vector.h"

namespace gradus::core {

static_assert(std::endian::native == std::endian::little, "stored bytes are little-endian");

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// Encoded values. It shares vectors rather than copying them, so a record of a huge state is small.
class Record {
 public:
  // Records cross the network and enter the store in pieces of this size.
  static constexpr size_t kPieceBytes = (size_t{1} << 20) - 4096;

  // Appends.
  template <class... T>
  Record& operator()(const T&... values) {
    (Put(values), ...);
    return *this;
  }
  // Appends a checksum of all that came before.
  void Seal();

  size_t size() const;
  size_t pieces() const { return (size() + kPieceBytes - 1) / kPieceBytes; }
  std::string Piece(size_t index) const { return Copy(index * kPieceBytes, kPieceBytes); }
  std::string ToString() const { return Copy(0, size()); }

  // Equal for equal values. Cheaper than the checksum, and not the same number.
  uint64_t Fingerprint() const;

 private:
  template <Scalar T>
  void Put(T value) {
    text_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void Put(const std::string& text);
  void Put(const Vector& vector);
  template <class T>
  void Put(const std::optional<T>& value) {
    Put(value.has_value());
    if (value) Put(*value);
  }
  template <class T>
  void Put(const std::vector<T>& values) {
    Put(uint64_t{values.size()});
    for (const T& value : values) Put(value);
  }
  template <class A, class B>
  void Put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T>
    requires std::is_class_v<T>
  void Put(const T& value) {
    T::Fields(*this, value);
  }

  std::vector<std::string_view> Parts() const;
  std::string Copy(size_t offset, size_t most) const;

  std::string text_;                                // All but the elements of vectors.
  std::vector<std::pair<size_t, Vector>> vectors_;  // Each with its place in `text_`.
};

}  // namespace gradus::core
