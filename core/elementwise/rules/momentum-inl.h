// Heavy ball:   v ← μv − αg ;  x ← x + v
// torch_form:   m ← μm + g  ;  x ← x − αm
//
// The two agree while α is constant. When it changes, torch's form applies the new rate to the
// whole history at once, and the other only to new gradients.

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct HeavyBall {
  static constexpr Slots<1> kSlots{"v"};
  double mu;

  explicit HeavyBall(RuleStep& step) : mu(step["momentum"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& v) const {
    v = mu * v - at.rate * g;
    at.Move(x, v);
  }
};

struct TorchMomentum {
  static constexpr Slots<1> kSlots{"m"};
  double mu;

  explicit TorchMomentum(RuleStep& step) : mu(step["momentum"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m) const {
    m = mu * m + g;
    x = x - at.rate * m;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule MomentumRule() {
  return {.name = "momentum",
          .summary = "gradient descent with a velocity (heavy ball)",
          .hyperparameters = {LearningRate(1e-3), kMomentum, kTorchForm},
          .form =
              [](const Hyperparameters& h) {
                return h["torch_form"] != 0 ? FormOf<TorchMomentum>(h) : FormOf<HeavyBall>(h);
              },
          .theory = MomentumTheory::kHeavyBall};
}

}  // namespace gradus::core::HWY_NAMESPACE
