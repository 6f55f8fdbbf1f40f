// x ← (1 − αλ)x, and then Adam.

namespace gradus::core::HWY_NAMESPACE {

inline Rule AdamwRule() {
  Rule rule = AdamRule();
  rule.name = "adamw";
  rule.summary = "Adam with weight decay apart from the gradient";
  rule.decay = {.default_value = 0.01, .decoupled = true};
  return rule;
}

}  // namespace gradus::core::HWY_NAMESPACE
