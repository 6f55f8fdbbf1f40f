#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gradus/core/digest.h"
#include "gradus/core/error.h"
#include "gradus/core/record.h"

namespace gradus::core {

// Decodes what a Record encoded, from bytes that may be damaged or hostile. After the first fault
// it reads only zeros, so a caller checks `status()` once, at the end.
class Reader {
 public:
  // Gives the next piece of the input, or an empty one at its end.
  using Source = std::function<absl::StatusOr<std::string>()>;

  explicit Reader(Source source) : source_(std::move(source)) {}
  explicit Reader(std::string bytes) : piece_(std::move(bytes)) {}

  template <class... T>
  Reader& operator()(T&... values) {
    (Get(values), ...);
    return *this;
  }
  // Checks what Record::Seal appended.
  void CheckSeal();

  const absl::Status& status() const { return status_; }
  // As `status()`, but it is a fault for anything to be left.
  absl::Status Finish();

 private:
  static constexpr uint64_t kLongestList = 1 << 16;  // Of anything larger in memory than in bytes.

  template <Scalar T>
  void Get(T& value) {
    value = T{};
    Take(reinterpret_cast<char*>(&value), sizeof value);
  }
  void Get(bool& value);
  void Get(std::string& text);
  void Get(Vector& vector);
  template <class T>
  void Get(std::optional<T>& value) {
    bool present = false;
    Get(present);
    value.reset();
    if (present) Get(value.emplace());
  }
  template <class T>
  void Get(std::vector<T>& values) {
    values.clear();
    for (uint64_t left = Length(Scalar<T> ? UINT64_MAX : kLongestList); left > 0 && status_.ok();
         --left) {
      Get(values.emplace_back());
    }
  }
  template <class A, class B>
  void Get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <class T>
    requires std::is_class_v<T>
  void Get(T& value) {
    T::Fields(*this, value);
  }

  uint64_t Length(uint64_t most);
  void Take(char* out, size_t size);
  bool Refill();  // False at the end of the input.
  void Fail(std::string_view what);

  Source source_;
  std::string piece_;
  size_t used_ = 0;  // Of `piece_`.
  RunningDigest checksum_;
  absl::Status status_;
};

}  // namespace gradus::core
