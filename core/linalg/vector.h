#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace gradus::core {

enum class DataType : uint8_t { kFloat64, kFloat32 };

// The most parameters that a run may have.
inline constexpr size_t kMaxDimension = 1'000'000'000;

constexpr size_t SizeOf(DataType type) { return type == DataType::kFloat64 ? 8 : 4; }
constexpr std::string_view NameOf(DataType type) {
  return type == DataType::kFloat64 ? "float64" : "float32";
}

// Calls `function` with a zero of the C++ type that `type` stands for.
decltype(auto) WithType(DataType type, auto&& function) {
  return type == DataType::kFloat64 ? function(double{}) : function(float{});
}

// An array of float64 or float32. Copies share their elements, so only whoever allocated a vector
// writes to it, and only before handing it on. Readers then need no lock.
class Vector {
 public:
  Vector() = default;
  // The elements are not initialised.
  static Vector Allocate(DataType type, size_t size);
  static Vector Filled(DataType type, size_t size, double value);
  static Vector Copy(std::span<const double> values);
  static Vector Copy(std::span<const float> values);

  DataType type() const { return type_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  std::string_view bytes() const { return {data_.get(), size_ * SizeOf(type_)}; }
  char* mutable_bytes() { return data_.get(); }

  // Copies the elements if any other vector shares them, so that they can be written in place.
  void Unshare();
  bool is_shared() const { return data_.use_count() > 1; }

  // T must be the vector's type.
  template <class T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(data_.get()), size_};
  }
  template <class T>
  std::span<T> mutable_values() {
    return {reinterpret_cast<T*>(data_.get()), size_};
  }

  double operator[](size_t i) const {
    return type_ == DataType::kFloat64 ? values<double>()[i] : values<float>()[i];
  }

  // Rounds to nearest; what is too large becomes infinite. Shares if the type is already right.
  Vector As(DataType type) const;
  // Shares the elements from `begin` on, `size` of them.
  Vector Slice(size_t begin, size_t size) const;

  std::optional<size_t> FirstNonFinite() const;

  // The same type and the same bits.
  bool operator==(const Vector& other) const {
    return type_ == other.type_ && bytes() == other.bytes();
  }

 private:
  DataType type_ = DataType::kFloat64;
  size_t size_ = 0;
  std::shared_ptr<char> data_;
};

// The memory of large vectors is kept for reuse. This frees what no one has taken since the
// previous call.
void ReleaseIdleBuffers();

}  // namespace gradus::core
