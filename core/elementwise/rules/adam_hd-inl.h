// Adam with a rate that follows its hypergradient:
// α ← α + η g·p ;  p ← m̂ / (√ŝ + ε) ;  x ← x − αp

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct AdamHd {
  static constexpr Slots<3> kSlots{"m", "s", kDirection};
  Adam adam;

  explicit AdamHd(RuleStep& step) : adam(step) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s, L& p) const {
    adam.Average(g, m, s);
    p = adam.Ratio(m, s);
    x = x - at.rate * p;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AdamHdRule() {
  return {.name = "adam_hd",
          .summary = "Adam that tunes its own learning rate",
          .hyperparameters = {LearningRate(1e-3), HyperLearningRate(1e-8), kMinLearningRate, kBeta1,
                              kBeta2, Epsilon(1e-8)},
          .form = FormOf<AdamHd>,
          .adapts_rate = true};
}

}  // namespace gradus::core::HWY_NAMESPACE
