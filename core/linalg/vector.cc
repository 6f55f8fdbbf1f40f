#include "gradus/core/linalg/vector.h"

#include <algorithm>
#include <cmath>

#include "gradus/core/linalg/buffers.h"

namespace gradus::core {

Vector Vector::Allocate(DataType type, size_t size) {
  Vector vector;
  vector.type_ = type;
  vector.size_ = size;
  if (size > 0) vector.data_ = AllocateBuffer(size * SizeOf(type));
  return vector;
}

Vector Vector::Filled(DataType type, size_t size, double value) {
  Vector vector = Allocate(type, size);
  WithType(type, [&]<class T>(T) {
    std::ranges::fill(vector.mutable_values<T>(), static_cast<T>(value));
  });
  return vector;
}

Vector Vector::Copy(std::span<const double> values) {
  Vector vector = Allocate(DataType::kFloat64, values.size());
  std::copy_n(values.data(), values.size(), vector.mutable_values<double>().data());
  return vector;
}

Vector Vector::Copy(std::span<const float> values) {
  Vector vector = Allocate(DataType::kFloat32, values.size());
  std::copy_n(values.data(), values.size(), vector.mutable_values<float>().data());
  return vector;
}

void Vector::Unshare() {
  // Dropping this extra reference is an atomic operation. It orders the caller's writes after the
  // reads of the last other thread that held the vector.
  if (const std::shared_ptr<char> held = data_; held.use_count() > 2) {
    data_ = AllocateBuffer(bytes().size());
    std::copy_n(held.get(), bytes().size(), data_.get());
  }
}

Vector Vector::As(DataType type) const {
  if (type == type_) return *this;
  Vector converted = Allocate(type, size_);
  if (type == DataType::kFloat64) {
    std::ranges::copy(values<float>(), converted.mutable_values<double>().begin());
  } else {
    std::ranges::transform(values<double>(), converted.mutable_values<float>().begin(),
                           [](double value) { return static_cast<float>(value); });
  }
  return converted;
}

Vector Vector::Slice(size_t begin, size_t size) const {
  Vector slice;
  slice.type_ = type_;
  slice.size_ = size;
  slice.data_ = std::shared_ptr<char>(data_, data_.get() + begin * SizeOf(type_));
  return slice;
}

std::optional<size_t> Vector::FirstNonFinite() const {
  return WithType(type_, [this]<class T>(T) -> std::optional<size_t> {
    const auto all = values<T>();
    const auto found = std::ranges::find_if(all, [](T value) { return !std::isfinite(value); });
    if (found == all.end()) return std::nullopt;
    return found - all.begin();
  });
}

}  // namespace gradus::core
