#include "gradus/core/linalg/algebra.h"

#include <Eigen/Core>
#include <functional>

namespace gradus::core {
namespace {

template <class T>
auto View(const Vector& x) {
  return Eigen::ArrayX<T>::Map(x.values<T>().data(), std::ssize(x));
}

auto Target(Vector& y) {
  return Eigen::ArrayXd::Map(y.mutable_values<double>().data(), std::ssize(y));
}

}  // namespace

Vector Scaled(double a, const Vector& x) {
  Vector result = Vector::Allocate(DataType::kFloat64, x.size());
  WithType(x.type(), [&]<class T>(T) { Target(result) = a * View<T>(x).template cast<double>(); });
  return result;
}

void AddScaled(Vector& y, double a, const Vector& x) {
  WithType(x.type(), [&]<class T>(T) { Target(y) += a * View<T>(x).template cast<double>(); });
}

Vector Plus(const Vector& y, double a, const Vector& x) {
  Vector result = Vector::Allocate(DataType::kFloat64, x.size());
  WithType(y.type(), [&]<class Y>(Y) {
    WithType(x.type(), [&]<class X>(X) {
      Target(result) = View<Y>(y).template cast<double>() + a * View<X>(x).template cast<double>();
    });
  });
  return result;
}

double MaxAbs(const Vector& x) {
  return WithType(x.type(), [&]<class T>(T) { return double{View<T>(x).abs().maxCoeff()}; });
}

Vector Times(const Vector& a, const Vector& b) { return Map(std::multiplies(), a, b); }

Vector Over(const Vector& a, const Vector& b) { return Map(std::divides(), a, b); }

}  // namespace gradus::core
