// x ← (1 − αλ)x − α sign(β₁m + (1 − β₁)g) ;  and only then  m ← β₂m + (1 − β₂)g

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Lion {
  static constexpr Slots<1> kSlots{"m"};
  double beta1;
  double beta2;

  explicit Lion(RuleStep& step) : beta1(step["beta1"]), beta2(step["beta2"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m) const {
    x = x - at.rate * Sign(beta1 * m + (1 - beta1) * g);
    m = beta2 * m + (1 - beta2) * g;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule LionRule() {
  return {.name = "lion",
          .summary = "steps of one size, by the sign of the momentum",
          .hyperparameters = {LearningRate(1e-4), kBeta1, {"beta2", 0.99, kFraction}},
          .form = FormOf<Lion>,
          .decay = {.default_value = 1e-3, .decoupled = true}};
}

}  // namespace gradus::core::HWY_NAMESPACE
