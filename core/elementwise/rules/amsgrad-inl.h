// Adam's m and s ;  z ← max(z, s) ;  x ← x − αm̂ / (√(z / (1 − β₂ᵗ)) + ε)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Amsgrad : Adam {
  static constexpr Slots<3> kSlots{"m", "s", "z"};
  using Adam::Adam;

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s, L& z) const {
    Average(g, m, s);
    z = Max(z, s);
    x = x - at.rate * Ratio(m, z);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AmsgradRule() {
  return {.name = "amsgrad",
          .summary = "Adam whose scale never shrinks",
          .hyperparameters = AdamRule().hyperparameters,
          .form = FormOf<Amsgrad>};
}

}  // namespace gradus::core::HWY_NAMESPACE
