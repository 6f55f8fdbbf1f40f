// x ← x − αg

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct GradientDescent {
  static constexpr Slots<0> kSlots{};

  explicit GradientDescent(RuleStep& /*step*/) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x) const {
    x = x - at.rate * g;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule GradientDescentRule() {
  return {.name = "gradient_descent",
          .summary = "a fixed step against the gradient",
          .hyperparameters = {LearningRate(1e-3)},
          .form = FormOf<GradientDescent>,
          .theory = MomentumTheory::kHeavyBall};
}

}  // namespace gradus::core::HWY_NAMESPACE
