#include "gradus/core/linalg/algebra.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gradus/core/linalg/dot.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gradus::core::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLanes = 16;
constexpr size_t kBlock = 4096;
using Wide = hn::CappedTag<double, kLanes>;

HWY_INLINE hn::Vec<Wide> LoadWide(const double* from) { return hn::LoadU(Wide(), from); }
HWY_INLINE hn::Vec<Wide> LoadWide(const float* from) {
  return hn::PromoteTo(Wide(), hn::LoadU(hn::Rebind<float, Wide>(), from));
}

template <class A, class B>
double BlockDot(const A* a, const B* b, size_t size) {
  constexpr size_t kWidth = hn::MaxLanes(Wide());
  hn::Vec<Wide> sums[kLanes / kWidth];
  for (auto& sum : sums) sum = hn::Zero(Wide());
  size_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
#pragma GCC unroll 16
    for (size_t k = 0; k < kLanes / kWidth; ++k) {
      sums[k] = sums[k] + LoadWide(a + i + k * kWidth) * LoadWide(b + i + k * kWidth);
    }
  }
  std::array<double, kLanes> lanes;
  for (size_t k = 0; k < kLanes / kWidth; ++k) hn::StoreU(sums[k], Wide(), &lanes[k * kWidth]);
  for (; i < size; ++i) lanes[i % kLanes] += static_cast<double>(a[i]) * b[i];
  for (size_t half = kLanes / 2; half > 0; half /= 2) {
    for (size_t k = 0; k < half; ++k) lanes[k] += lanes[k + half];
  }
  return lanes[0];
}

template <class A, class B>
double TypedDot(const Vector& a, const Vector& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); i += kBlock) {
    total += BlockDot(&a.values<A>()[i], &b.values<B>()[i], std::min(kBlock, a.size() - i));
  }
  return total;
}

double DotOnTarget(const Vector& a, const Vector& b) {
  if (a.type() == DataType::kFloat32) {
    return b.type() == a.type() ? TypedDot<float, float>(a, b) : TypedDot<float, double>(a, b);
  }
  return b.type() == a.type() ? TypedDot<double, double>(a, b) : TypedDot<float, double>(b, a);
}

}  // namespace gradus::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradus::core {

HWY_EXPORT(DotOnTarget);

double Dot(const Vector& a, const Vector& b) { return HWY_DYNAMIC_DISPATCH(DotOnTarget)(a, b); }

}  // namespace gradus::core
#endif
