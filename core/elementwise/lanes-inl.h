// Arithmetic on SIMD vectors that reads like arithmetic on numbers. Every operation here rounds as
// IEEE 754 says, once, so all targets agree to the bit. Included by registry.cc for each target.

HWY_BEFORE_NAMESPACE();
namespace gradus::core::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Lanes {
  using Tag = hn::CappedTag<T, kKernelGroup>;
  using Raw = hn::Vec<Tag>;

  Lanes() = default;
  // NOLINTBEGIN(google-explicit-constructor): so that formulas can mix lanes and numbers.
  HWY_INLINE Lanes(Raw lanes) : raw(lanes) {}
  HWY_INLINE Lanes(double number) : raw(hn::Set(Tag(), static_cast<T>(number))) {}
  // NOLINTEND(google-explicit-constructor)

  static HWY_INLINE Lanes Load(const char* array, size_t i) {
    return hn::LoadU(Tag(), reinterpret_cast<const T*>(array) + i);
  }
  HWY_INLINE void Store(char* array, size_t i, bool non_temporal) const {
    if (non_temporal) {
      hn::Stream(raw, Tag(), reinterpret_cast<T*>(array) + i);
    } else {
      hn::StoreU(raw, Tag(), reinterpret_cast<T*>(array) + i);
    }
  }

  Raw raw;
};

// Either operand may be a number.
#define GRADUS_LANE_OPERATOR(symbol, function)                                        \
  template <class T>                                                                  \
  HWY_INLINE Lanes<T> operator symbol(Lanes<T> a, std::type_identity_t<Lanes<T>> b) { \
    return hn::function(a.raw, b.raw);                                                \
  }                                                                                   \
  template <class T>                                                                  \
  HWY_INLINE Lanes<T> operator symbol(double a, Lanes<T> b) {                         \
    return hn::function(Lanes<T>(a).raw, b.raw);                                      \
  }
GRADUS_LANE_OPERATOR(+, Add)
GRADUS_LANE_OPERATOR(-, Sub)
GRADUS_LANE_OPERATOR(*, Mul)
GRADUS_LANE_OPERATOR(/, Div)
#undef GRADUS_LANE_OPERATOR

template <class T>
HWY_INLINE Lanes<T> Sqrt(Lanes<T> a) {
  return hn::Sqrt(a.raw);
}

template <class T>
HWY_INLINE Lanes<T> Abs(Lanes<T> a) {
  return hn::Abs(a.raw);
}

// −1, 0 or 1.
template <class T>
HWY_INLINE Lanes<T> Sign(Lanes<T> a) {
  return hn::IfThenZeroElse(a.raw == Lanes<T>(0.0).raw, hn::CopySign(Lanes<T>(1.0).raw, a.raw));
}

// These two compare, since Highway's Min and Max differ between targets on NaN and the sign of
// zero.
template <class T>
HWY_INLINE Lanes<T> Max(Lanes<T> a, Lanes<T> b) {
  return hn::IfThenElse(a.raw < b.raw, b.raw, a.raw);
}
template <class T>
HWY_INLINE Lanes<T> Clamp(Lanes<T> a, Lanes<T> low, Lanes<T> high) {
  return hn::IfThenElse(a.raw < low.raw, low.raw,
                        hn::IfThenElse(a.raw > high.raw, high.raw, a.raw));
}

// A moment that decays through the subnormal range would slow every later step many times over.
template <class T>
HWY_INLINE Lanes<T> FlushSubnormal(Lanes<T> a) {
  return hn::IfThenZeroElse(hn::Abs(a.raw) < Lanes<T>(std::numeric_limits<T>::min()).raw, a.raw);
}

}  // namespace gradus::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
