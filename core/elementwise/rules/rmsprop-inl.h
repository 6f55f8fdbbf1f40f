// s ← ρs + (1 − ρ)g² ;  D = √s + ε
// centered:  c ← ρc + (1 − ρ)g ;  D = √(s − c²) + ε
// v ← μv + g/D ;  x ← x − αv            (with μ = 0, v is not kept)

namespace gradus::core::HWY_NAMESPACE {
HWY_BEFORE_NAMESPACE();

template <bool kCentered, bool kHasMomentum>
struct Rmsprop {
  static constexpr auto kSlots = [] {
    Slots<1 + kCentered + kHasMomentum> slots{"s"};
    if constexpr (kCentered) slots[1] = "c";
    if constexpr (kHasMomentum) slots.back() = "v";
    return slots;
  }();
  double rho;
  double epsilon;
  double mu;

  explicit Rmsprop(RuleStep& step)
      : rho(step["decay"]), epsilon(step["epsilon"]), mu(step["momentum"]) {}

  template <class L, class... Optional>
  HWY_INLINE void Update(const Place<L>& at, L g, L& x, L& s, Optional&... optional) const {
    [[maybe_unused]] L* const slots[] = {&s, &optional...};
    s = rho * s + (1 - rho) * g * g;
    L variance = s;
    if constexpr (kCentered) {
      L& c = *slots[1];
      c = rho * c + (1 - rho) * g;
      variance = Max(s - c * c, L(0.0));  // Under a steady gradient, rounding can take it below 0.
    }
    L move = g / (Sqrt(variance) + epsilon);
    if constexpr (kHasMomentum) {
      L& v = *slots[kSlots.size() - 1];
      move = v = mu * v + move;
    }
    x = x - at.rate * move;
  }
};

HWY_AFTER_NAMESPACE();

inline Rule RmspropRule() {
  return {.name = "rmsprop",
          .summary = "each coordinate scaled by its recent gradients",
          .hyperparameters = {LearningRate(0.01),
                              {"decay", 0.99, kFraction},
                              Epsilon(1e-8),
                              {"momentum", 0, kFraction},
                              {"centered", 0, kFlag}},
          .form = [](const Hyperparameters& h) {
            if (h["centered"] != 0)
              return h["momentum"] > 0 ? FormOf<Rmsprop<true, true>>(h)
                                       : FormOf<Rmsprop<true, false>>(h);
            return h["momentum"] > 0 ? FormOf<Rmsprop<false, true>>(h)
                                     : FormOf<Rmsprop<false, false>>(h);
          }};
}

}  // namespace gradus::core::HWY_NAMESPACE
