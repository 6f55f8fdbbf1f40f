// Look-ahead:   g = ∇f(y) ;  v ← μv − αg ;  x ← x + v ;  y ← x + μv
// torch_form:   g = ∇f(y) ;  m ← μm + g  ;  y ← y − α(g + μm)
//
// Queries are at y in both. The solution is x in the first; torch's form knows only y.

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct LookAhead {
  static constexpr Slots<2> kSlots{kIterate, "v"};
  double mu;

  explicit LookAhead(RuleStep& step) : mu(step["momentum"]) {}

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& y, L& x, L& v) const {
    v = mu * v - at.rate * g;
    at.Move(x, v);
    y = x + mu * v;
  }
};

struct TorchNesterov {
  static constexpr Slots<1> kSlots{"m"};
  double mu;

  explicit TorchNesterov(RuleStep& step) : mu(step["momentum"]) {}

  template <class L>
  HWY_INLINE L Direction(L g, L& m) const {
    m = mu * m + g;
    return g + mu * m;
  }

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& y, L& m) const {
    y = y - at.rate * Direction(g, m);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule NesterovRule() {
  return {.name = "nesterov",
          .summary = "momentum that takes the gradient where it is about to be",
          .hyperparameters = {LearningRate(1e-3), kMomentum, kTorchForm},
          .form =
              [](const Hyperparameters& h) {
                return h["torch_form"] != 0 ? FormOf<TorchNesterov>(h) : FormOf<LookAhead>(h);
              },
          .theory = MomentumTheory::kNesterov};
}

}  // namespace gradus::core::HWY_NAMESPACE
