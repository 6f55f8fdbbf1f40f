// s ← s + g² ;  x ← x − αg / (√s + ε)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Adagrad {
  static constexpr Slots<1> kSlots{"s"};
  double epsilon;

  explicit Adagrad(RuleStep& step) : epsilon(step["epsilon"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& s) const {
    s = s + g * g;
    x = x - at.rate * (g / (Sqrt(s) + epsilon));
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AdagradRule() {
  return {.name = "adagrad",
          .summary = "each coordinate scaled by all its past gradients",
          .hyperparameters = {LearningRate(0.01), Epsilon(1e-10)},
          .form = FormOf<Adagrad>};
}

}  // namespace gradus::core::HWY_NAMESPACE
