// The list of methods. Highway compiles this file, and the rules in it, once for each SIMD target.

#include <fmt/format.h>
#include <hwy/cache_control.h>

#include "gradus/core/elementwise/driver.h"
#include "gradus/core/fit/levenberg_marquardt.h"
#include "gradus/core/registry.h"
#include "gradus/core/search/methods.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gradus/core/registry.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// These have no include guards: each target needs its own copy. A file may use those above it.
// clang-format off
#include "gradus/core/elementwise/lanes-inl.h"
#include "gradus/core/elementwise/fused_loop-inl.h"
#include "gradus/core/elementwise/rules/gradient_descent-inl.h"
#include "gradus/core/elementwise/rules/momentum-inl.h"
#include "gradus/core/elementwise/rules/nesterov-inl.h"
#include "gradus/core/elementwise/rules/adagrad-inl.h"
#include "gradus/core/elementwise/rules/rmsprop-inl.h"
#include "gradus/core/elementwise/rules/adadelta-inl.h"
#include "gradus/core/elementwise/rules/adam-inl.h"
#include "gradus/core/elementwise/rules/sgd_hd-inl.h"
#include "gradus/core/elementwise/rules/sgdn_hd-inl.h"
#include "gradus/core/elementwise/rules/adam_hd-inl.h"
#include "gradus/core/elementwise/rules/adamw-inl.h"
#include "gradus/core/elementwise/rules/amsgrad-inl.h"
#include "gradus/core/elementwise/rules/nadam-inl.h"
#include "gradus/core/elementwise/rules/radam-inl.h"
#include "gradus/core/elementwise/rules/adamax-inl.h"
#include "gradus/core/elementwise/rules/yogi-inl.h"
#include "gradus/core/elementwise/rules/lion-inl.h"
// clang-format on

namespace gradus::core::HWY_NAMESPACE {

const std::vector<MethodInfo>& MethodsOnTarget() {
  // clang-format off
  static const auto* const methods = new std::vector<MethodInfo>{
      ElementWise(GradientDescentRule()),
      ElementWise(MomentumRule()),
      ElementWise(NesterovRule()),
      ElementWise(AdagradRule()),
      ElementWise(RmspropRule()),
      ElementWise(AdadeltaRule()),
      ElementWise(AdamRule()),
      ElementWise(SgdHdRule()),
      ElementWise(SgdnHdRule()),
      ElementWise(AdamHdRule()),
      ElementWise(AdamwRule()),
      ElementWise(AmsgradRule()),
      ElementWise(NadamRule()),
      ElementWise(RadamRule()),
      ElementWise(AdamaxRule()),
      ElementWise(YogiRule()),
      ElementWise(LionRule()),
      SteepestDescentMethod(),
      FletcherReevesMethod(),
      PolakRibiereMethod(),
      LinearCgMethod(),
      LbfgsMethod(),
      LevenbergMarquardtMethod(),
  };
  // clang-format on
  return *methods;
}

std::string_view TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace gradus::core::HWY_NAMESPACE

#if HWY_ONCE
namespace gradus::core {

HWY_EXPORT(MethodsOnTarget);
HWY_EXPORT(TargetName);

const std::vector<MethodInfo>& Methods() { return HWY_DYNAMIC_DISPATCH(MethodsOnTarget)(); }

std::string_view SimdTarget() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

absl::StatusOr<const MethodInfo*> FindMethod(std::string_view name) {
  std::vector<std::string_view> names;
  for (const MethodInfo& method : Methods()) {
    if (method.name == name) return &method;
    names.push_back(method.name);
  }
  return Error(kBadSetting, "there is no method {}; choose from: {}", Quote(name),
               fmt::join(names, ", "));
}

}  // namespace gradus::core
#endif
