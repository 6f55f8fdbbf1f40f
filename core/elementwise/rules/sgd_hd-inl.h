// Gradient descent with a rate that follows its hypergradient (Baydin et al., 2018):
// α ← α + η g·p ;  p ← g ;  x ← x − αp

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct SgdHd {
  static constexpr Slots<1> kSlots{kDirection};

  explicit SgdHd(RuleStep& /*step*/) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& p) const {
    p = g;
    x = x - at.rate * p;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule SgdHdRule() {
  return {.name = "sgd_hd",
          .summary = "gradient descent that tunes its own learning rate",
          .hyperparameters = {LearningRate(1e-3), HyperLearningRate(1e-6), kMinLearningRate},
          .form = FormOf<SgdHd>,
          .adapts_rate = true};
}

}  // namespace gradus::core::HWY_NAMESPACE
