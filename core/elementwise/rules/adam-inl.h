// m ← β₁m + (1 − β₁)g  ;  m̂ = m / (1 − β₁ᵗ)
// s ← β₂s + (1 − β₂)g² ;  ŝ = s / (1 − β₂ᵗ)
// x ← x − αm̂ / (√ŝ + ε)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Adam {
  static constexpr Slots<2> kSlots{"m", "s"};
  double beta1;
  double beta2;
  double epsilon;
  double unbias_m;
  double unbias_root_s;  // Applied after the root: ŝ itself can overflow where s does not.

  explicit Adam(RuleStep& step)
      : beta1(step["beta1"]),
        beta2(step["beta2"]),
        epsilon(step["epsilon"]),
        unbias_m(1 / (1 - step.Product("beta1_power", beta1))),
        unbias_root_s(1 / std::sqrt(1 - step.Product("beta2_power", beta2))) {}

  template <class L>
  HWY_INLINE void Average(L g, L& m, L& s) const {
    m = beta1 * m + (1 - beta1) * g;
    s = beta2 * s + (1 - beta2) * g * g;
  }

  // m̂ / (√ŝ + ε)
  template <class L>
  HWY_INLINE L Ratio(L m, L s) const {
    return unbias_m * m / (unbias_root_s * Sqrt(s) + epsilon);
  }

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s) const {
    Average(g, m, s);
    x = x - at.rate * Ratio(m, s);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AdamRule() {
  return {.name = "adam",
          .summary = "momentum and per-coordinate scaling, corrected for their start",
          .hyperparameters = {LearningRate(1e-3), kBeta1, kBeta2, Epsilon(1e-8)},
          .form = FormOf<Adam>};
}

}  // namespace gradus::core::HWY_NAMESPACE
