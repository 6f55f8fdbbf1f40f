// Nesterov in torch's form, with a rate that follows its hypergradient:
// α ← α + η g·p ;  m ← μm + g ;  p ← g + μm ;  x ← x − αp

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct SgdnHd {
  static constexpr Slots<2> kSlots{"m", kDirection};
  TorchNesterov nesterov;

  explicit SgdnHd(RuleStep& step) : nesterov(step) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& p) const {
    p = nesterov.Direction(g, m);
    x = x - at.rate * p;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule SgdnHdRule() {
  return {
      .name = "sgdn_hd",
      .summary = "Nesterov momentum that tunes its own learning rate",
      .hyperparameters = {LearningRate(1e-3), HyperLearningRate(1e-6), kMinLearningRate, kMomentum},
      .form = FormOf<SgdnHd>,
      .adapts_rate = true};
}

}  // namespace gradus::core::HWY_NAMESPACE
