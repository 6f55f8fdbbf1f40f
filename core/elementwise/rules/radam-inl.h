// Adam's m and s ;  N = 2 / (1 − β₂) − 1 ;  n = N − 2tβ₂ᵗ / (1 − β₂ᵗ)
// n ≤ 5:  x ← x − αm̂
// else:   x ← x − αm̂ c √(1 − β₂ᵗ) / (√s + ε),   c = √[(n − 4)(n − 2)N / ((N − 4)(N − 2)n)]

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Radam : Adam {
  bool rectified;
  double scale;

  explicit Radam(RuleStep& step) : Adam(step) {
    const double power = step.ProductSoFar("beta2_power");
    const double limit = 2 / (1 - beta2) - 1;
    const double n = limit - 2 * step.number() * power / (1 - power);
    rectified = n > 5;
    scale = unbias_m;
    if (rectified)
      scale *=
          std::sqrt((n - 4) * (n - 2) * limit / ((limit - 4) * (limit - 2) * n)) / unbias_root_s;
  }

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s) const {
    Average(g, m, s);
    x = x - at.rate * (rectified ? scale * m / (Sqrt(s) + epsilon) : scale * m);
  }
};

HWY_AFTER_NAMESPACE();

inline Rule RadamRule() {
  return {.name = "radam",
          .summary = "Adam that scales only once its variance can be trusted",
          .hyperparameters = AdamRule().hyperparameters,
          .form = FormOf<Radam>};
}

}  // namespace gradus::core::HWY_NAMESPACE
