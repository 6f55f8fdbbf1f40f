// μₜ = β₁(1 − ½·0.96^(tψ)) ;  Pₜ = μ₁μ₂⋯μₜ ;  Adam's m and s
// x ← x − α [μₜ₊₁ m / (1 − Pₜ₊₁) + (1 − μₜ) g / (1 − Pₜ)] / (√ŝ + ε)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

struct Nadam : Adam {
  double of_m;
  double of_g;

  explicit Nadam(RuleStep& step) : Adam(step) {
    constexpr double kLogOfBase = -0.040821994520255166;  // ln 0.96
    const double factor = 1 / SeriesExp(-kLogOfBase * step["momentum_decay"]);
    const double power = step.Product("decay_power", factor);
    const double mu = beta1 * (1 - power / 2);
    const double next_mu = beta1 * (1 - power * factor / 2);
    const double product = step.Product("mu_product", mu);
    of_m = next_mu / (1 - product * next_mu);
    of_g = (1 - mu) / (1 - product);
  }

  template <class L>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& m, L& s) const {
    Average(g, m, s);
    x = x - at.rate * ((of_m * m + of_g * g) / (unbias_root_s * Sqrt(s) + epsilon));
  }
};

HWY_AFTER_NAMESPACE();

inline Rule NadamRule() {
  return {.name = "nadam",
          .summary = "Adam with Nesterov's momentum",
          .hyperparameters = {LearningRate(2e-3),
                              kBeta1,
                              kBeta2,
                              Epsilon(1e-8),
                              {"momentum_decay", 4e-3, {0, 100, true, true}}},
          .form = FormOf<Nadam>};
}

}  // namespace gradus::core::HWY_NAMESPACE
