// s ← ρs + (1 − ρ)g²
// p = g √(u + ε) / √(s + ε)        epsilon_outside:  p = g (√u + ε) / (√s + ε)
// u ← ρu + (1 − ρ)p²
// x ← x − αp

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Adadelta {
  static constexpr Slots<2> kSlots{"s", "u"};
  double rho;
  double epsilon;
  bool outside;

  explicit Adadelta(RuleStep& step)
      : rho(step["decay"]), epsilon(step["epsilon"]), outside(step["epsilon_outside"] != 0) {}

  template <class L>
  HWY_INLINE L Root(L mean_square) const {
    return outside ? Sqrt(mean_square) + epsilon : Sqrt(mean_square + epsilon);
  }

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& s, L& u) const {
    s = rho * s + (1 - rho) * g * g;
    const L p = g / Root(s) * Root(u);
    u = rho * u + (1 - rho) * p * p;
    x = x - at.rate * p;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule AdadeltaRule() {
  return {.name = "adadelta",
          .summary = "steps sized by the ratio of recent moves to recent gradients",
          .hyperparameters = {LearningRate(1),
                              {"decay", 0.9, kFraction},
                              Epsilon(1e-6),
                              {"epsilon_outside", 0, kFlag}},
          .form = FormOf<Adadelta>,
          // ε starts the method, since u is zero: outside the roots, the default would make the
          // first steps a thousand times shorter.
          .complete = [](Spec& spec, size_t /*dimension*/) {
            const Hyperparameters& given = spec.hyperparameters;
            if (given["epsilon_outside"] == 0 || given.Find("epsilon")) return absl::OkStatus();
            return Error(kBadSetting, "epsilon_outside needs an explicit epsilon, such as 1e-3");
          }};
}

}  // namespace gradus::core::HWY_NAMESPACE
