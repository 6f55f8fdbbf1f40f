// s ← ρs + (1 − ρ)g² ;  x ← x − αg / (√s + ε)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Rmsprop {
  static constexpr Slots<1> kSlots{"s"};
  double rho;
  double epsilon;

  explicit Rmsprop(RuleStep& step) : rho(step["decay"]), epsilon(step["epsilon"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& s) const {
    s = rho * s + (1 - rho) * g * g;
    x = x - at.rate * (g / (Sqrt(s) + epsilon));
  }
};

HWY_AFTER_NAMESPACE();

inline Rule RmspropRule() {
  return {.name = "rmsprop",
          .summary = "each coordinate scaled by its recent gradients",
          .hyperparameters = {LearningRate(0.01), {"decay", 0.99, kFraction}, Epsilon(1e-8)},
          .form = FormOf<Rmsprop>};
}

}  // namespace gradus::core::HWY_NAMESPACE
