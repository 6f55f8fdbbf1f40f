// Adam's m ;  z ← max(β₂z, |g| + ε) ;  x ← x − αm̂ / z

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Adamax : Adam {
  static constexpr Slots<2> kSlots{"m", "z"};
  using Adam::Adam;

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& z) const {
    m = beta1 * m + (1 - beta1) * g;
    z = Max(beta2 * z, Abs(g) + epsilon);
    x = x - at.rate * (unbias_m * m / z);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AdamaxRule() {
  return {.name = "adamax",
          .summary = "Adam scaled by the largest recent gradient",
          .hyperparameters = {LearningRate(2e-3), kBeta1, kBeta2, Epsilon(1e-8)},
          .form = FormOf<Adamax>};
}

}  // namespace gradus::core::HWY_NAMESPACE
