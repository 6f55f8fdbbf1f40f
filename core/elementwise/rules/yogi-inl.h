// Adam with  s ← s − (1 − β₂) sign(s − g²) g²,  and with m and s starting at 1e-6.

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Yogi : Adam {
  using Adam::Adam;

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s) const {
    m = beta1 * m + (1 - beta1) * g;
    s = s - (1 - beta2) * Sign(s - g * g) * g * g;
    x = x - at.rate * Ratio(m, s);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule YogiRule() {
  return {.name = "yogi",
          .summary = "Adam whose scale changes by steps, not by shares",
          .hyperparameters = {LearningRate(1e-3), kBeta1, kBeta2, Epsilon(1e-3)},
          .form = FormOf<Yogi>,
          .slot_start = 1e-6};
}

}  // namespace gradus::core::HWY_NAMESPACE
