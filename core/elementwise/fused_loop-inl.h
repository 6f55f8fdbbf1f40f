// The one loop behind every element-wise rule: load, clip, decay, update, check, clamp, flush and
// store, in a single sweep of memory. Included by registry.cc for each target.

HWY_BEFORE_NAMESPACE();
namespace gradus::core::HWY_NAMESPACE {

// What a rule may know of the parameters in its lanes, beside their own values.
template <class L>
struct Place {
  double rate;
  bool bounded;
  L lower;
  L upper;

  // x ← x + move, inside the bounds. `move` becomes the move that was made.
  HWY_INLINE void Move(L& x, L& move) const {
    const L wanted = x + move;
    L reached = wanted;
    if (bounded) {
      // An overflow must reach the check, not be clamped away.
      reached =
          hn::IfThenElse(hn::IsFinite(wanted.raw), Clamp(wanted, lower, upper).raw, wanted.raw);
      move = hn::IfThenElse(reached.raw == wanted.raw, move.raw, (reached - x).raw);
    }
    x = reached;
  }
};

// `rule` and `pass` are copies so that the compiler can see that no store changes them.
// Without kExtras, the loop has no code for clipping, decay or bounds.
template <class T, bool kExtras, class Formula, size_t... kSlot>
PassResult FusedLoop(const Formula rule, const Pass pass, std::index_sequence<kSlot...> /*slots*/) {
  using L = Lanes<T>;
  const typename L::Tag tag;
  Place<L> at{
      .rate = pass.rate, .bounded = kExtras && pass.lower != nullptr, .lower = 0.0, .upper = 0.0};
  L norm = 0.0;
  // v − v is +0, all bits clear, for a finite v and NaN for any other.
  L non_finite = 0.0;

  for (size_t i = 0; i < pass.size; i += hn::Lanes(tag)) {
    const L g = L::Load(pass.gradient, i);
    L x = L::Load(pass.in[0], i);
    [[maybe_unused]] L slots[] = {L::Load(pass.in[kSlot + 1], i)..., x};

    L measured = g;  // The stop rule sees the gradient with its penalty, but not clipped.
    L seen = g;      // This is what the rule sees.
    if constexpr (kExtras) {
      seen = Clamp(pass.clip_scale * g, L(-pass.clip_value), L(pass.clip_value));
      if (pass.coupled_decay != 0) {
        measured = g + pass.coupled_decay * x;
        seen = seen + pass.coupled_decay * x;
      }
      if (at.bounded) {
        at.lower = L::Load(pass.lower, i);
        at.upper = L::Load(pass.upper, i);
        // x − clamp(x − g), in a form that does not lose a small g beside a large x.
        measured = Clamp(measured, x - at.upper, x - at.lower);
      }
      x = (1 - pass.rate * pass.decoupled_decay) * x;
    }
    norm = hn::Max(norm.raw, hn::Abs(measured.raw));

    rule.Update(at, seen, x, slots[kSlot]...);

    non_finite =
        non_finite.raw | (((g - g).raw | (x - x).raw) | ... | (slots[kSlot] - slots[kSlot]).raw);
    if (at.bounded) x = Clamp(x, at.lower, at.upper);
    FlushSubnormal(x).Store(pass.out[0], i, pass.non_temporal);
    (FlushSubnormal(slots[kSlot]).Store(pass.out[kSlot + 1], i, pass.non_temporal), ...);
  }
  if (pass.non_temporal) hwy::FlushStream();
  return {.gradient_norm = hn::GetLane(hn::MaxOfLanes(tag, norm.raw)),
          .finite = hn::AllTrue(tag, non_finite.raw == hn::Zero(tag))};
}

template <class Formula>
PassResult RunFormula(const Formula& rule, const Pass& pass) {
  constexpr auto kSlots = std::make_index_sequence<Formula::kSlots.size()>();
  if (pass.type == DataType::kFloat64) {
    return pass.has_extras() ? FusedLoop<double, true>(rule, pass, kSlots)
                             : FusedLoop<double, false>(rule, pass, kSlots);
  }
  return pass.has_extras() ? FusedLoop<float, true>(rule, pass, kSlots)
                           : FusedLoop<float, false>(rule, pass, kSlots);
}

}  // namespace gradus::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace gradus::core::HWY_NAMESPACE {

// The form that runs `Formula`, a struct with
//   kSlots                        the names of its vectors;
//   Formula(RuleStep&)            its scalars, computed once a step;
//   Update(at, g, x, slots...)    its lane function.
template <class Formula>
Form FormOf(const Hyperparameters& /*hyperparameters*/) {
  static_assert(Formula::kSlots.size() < kMaxArrays);
  return {.slots = {Formula::kSlots.begin(), Formula::kSlots.end()},
          .bind = [](RuleStep& step) -> Kernel {
            return [rule = Formula(step)](const Pass& pass) { return RunFormula(rule, pass); };
          }};
}

}  // namespace gradus::core::HWY_NAMESPACE
