// What the driver puts around every element-wise rule.

#include <cmath>
#include <numbers>

#include "gradus/core/elementwise/rule_inputs.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

using Decay = Schedule::Decay;

Spec Descent() { return {.method = "gradient_descent", .hyperparameters = {{"learning_rate", 1}}}; }

// Where one step of rate 1 takes zero: minus the gradient that the rule saw.
Vector AfterOneStep(const Spec& spec, const Evaluation& evaluation) {
  core::Run run = Must(Run::Start(spec, V(std::vector<double>(evaluation.gradient.size()))));
  Must(run.Step(evaluation));
  return run.Solution();
}

TEST(Clipping, ByNormSurvivesAGradientWhoseSquareOverflowsAndZero) {
  for (const auto& [type, unit] :
       {std::pair(DataType::kFloat32, 1e20), std::pair(DataType::kFloat64, 1e200)}) {
    Spec spec = Descent();
    spec.data_type = type;
    spec.clipping.max_norm = 1;
    const Vector moved = AfterOneStep(spec, {V({3 * unit, 4 * unit})});
    EXPECT_NEAR(moved[0], -0.6, 1e-7);
    EXPECT_NEAR(moved[1], -0.8, 1e-7);
    EXPECT_EQ(AfterOneStep(spec, {V({0, 0})})[0], 0);
  }
}

TEST(Clipping, ByValueHidesNeitherInfinityNorALargeGradientFromTheStopRule) {
  Spec spec = Descent();
  spec.clipping.max_value = 0.5;
  spec.stop.gradient_tolerance = 1;
  EXPECT_EQ(AfterOneStep(spec, {V({3, -3, 0.25})}), V({-0.5, 0.5, -0.25}));
  EXPECT_TRUE(Refused(Must(Run::Start(spec, V({0}))).Step({V({kInfinity})}),
                      StatusCode::kInvalidArgument, "index 0"));
}

TEST(Schedules, WarmUpRisesToOne) {
  for (const auto& [move, factor] : {std::pair(1, 0.25), std::pair(2, 0.5), std::pair(3, 0.75),
                                     std::pair(4, 1.0), std::pair(5, 1.0)}) {
    EXPECT_EQ(ScheduleFactor({.warmup_steps = 4}, move), factor);
    EXPECT_EQ(ScheduleFactor({.warmup_steps = 0}, move), 1);
  }
}

TEST(Schedules, DecaysFollowTheirFormulasAfterTheWarmUp) {
  for (int k = 0; k < 30; ++k) {
    const double share = std::min(k, 20) / 20.0;
    EXPECT_NEAR(ScheduleFactor({2, Decay::kCosine, 20, 0.1}, k + 3),
                0.1 + 0.45 * (1 + std::cos(std::numbers::pi * share)), 1e-15);
    EXPECT_NEAR(ScheduleFactor({2, Decay::kLinear, 20, 0.1}, k + 3), 1 - 0.9 * share, 1e-15);
    EXPECT_EQ(ScheduleFactor({0, Decay::kStaircase, 3, 0.5}, k + 1), std::ldexp(1, -(k / 3)));
  }
}

TEST(Groups, HaveTheirOwnScaleDecayAndFreezing) {
  Spec spec = Descent();
  spec.groups = {{.size = 1, .learning_rate_scale = 0.5},
                 {.size = 1, .weight_decay = 0.25},
                 {.size = 1, .frozen = true}};
  core::Run run = Must(Run::Start(spec, V({4, 4, 4})));
  Must(run.Step({V({1, 1, 9})}));
  EXPECT_EQ(run.Solution(), V({3.5, 2, 4}));
  EXPECT_EQ(run.progress().gradient_norm, 2);
  Must(run.Step({.gradient = V({1, 1, 1}), .group_learning_rates = {3, 2, 1}}));
  EXPECT_EQ(run.Solution(), V({0.5, -1, 4}));
  EXPECT_TRUE(Refused(run.Step({V({1, 1, NAN})}), StatusCode::kInvalidArgument, "index 2"));
}

TEST(Groups, SplittingChangesNoBitOfAnyRule) {
  for (const MethodInfo& method : Methods()) {
    if (!method.capabilities.element_wise) continue;
    Spec spec{.method = std::string(method.name),
              .hyperparameters = {{"weight_decay", 0.1}},
              .clipping = {.max_norm = 5}};
    core::Run whole = Must(Run::Start(spec, V(std::vector<double>(40, 0.5))));
    spec.groups = {{.size = 17}, {.size = 23}};
    core::Run split = Must(whole.With(spec));
    Drive(whole, Bowl(spec.method), 10);
    Drive(split, Bowl(spec.method), 10);
    EXPECT_EQ(whole.state(), split.state()) << spec.method;
  }
}

TEST(Groups, HypergradientWeighsEachByItsScale) {
  core::Run run = Must(
      Run::Start({.method = "sgd_hd",
                  .hyperparameters = {{"learning_rate", 1}, {"hyper_learning_rate", 1}},
                  .groups = {{.size = 1, .learning_rate_scale = 0.5}, {.size = 1, .frozen = true}}},
                 V({0, 0})));
  Must(run.Step({V({2, 7})}));
  Must(run.Step({V({3, 7})}));
  EXPECT_EQ(run.progress().learning_rate, 1 + 0.5 * 3 * 2);
}

TEST(SparseRows, RepeatsAreSummedFirst) {
  core::Run run = Must(
      Run::Start({.method = "adagrad", .hyperparameters = {{"learning_rate", 0.1}}, .row_size = 1},
                 V({0, 0, 0})));
  Must(run.Step({.gradient = V({1, 2}), .rows = Rows{2, 2}}));
  EXPECT_NEAR(run.Solution()[2], -0.1, 1e-11);
  Must(run.Step({.gradient = V({4}), .rows = Rows{2}}));
  EXPECT_NEAR(run.Solution()[2], -0.18, 1e-10);  // 4 / √(3² + 4²)
  EXPECT_TRUE(Refused(run.Step({.gradient = V({1}), .rows = Rows{3}}), StatusCode::kInvalidArgument,
                      "row 3"));
  EXPECT_TRUE(Refused(run.Step({.gradient = V({1}), .rows = Rows{0, 1}}),
                      StatusCode::kInvalidArgument, "need 2"));
  Must(run.Step({.rows = Rows{}}));
}

TEST(SparseRows, NamedOnesStepAsIfDenseAndOthersStayWhileCopiesAreUntouched) {
  for (const MethodInfo& method : Methods()) {
    if (!method.capabilities.element_wise || method.name.ends_with("_hd")) continue;
    const Spec spec{.method = std::string(method.name),
                    .bounds = {V({0.9995})},
                    .groups = {{.size = 2}, {.size = 4, .learning_rate_scale = 3}},
                    .row_size = 2};
    const core::Run fresh = Must(Run::Start(spec, V({1, 2, 3, 4, 5, 6})));
    core::Run dense = fresh;
    core::Run sparse = fresh;
    for (int i = 0; i < 3; ++i) {
      Must(dense.Step({V({1, 2, 0, 0, 5, 6})}));
      Must(sparse.Step({.gradient = V({5, 6, 1, 2}), .rows = Rows{2, 0}}));
    }
    for (const size_t i : {0, 1, 4, 5})
      EXPECT_EQ(sparse.Solution()[i], dense.Solution()[i]) << spec.method;
    EXPECT_EQ(sparse.Solution().Slice(2, 2), V({3, 4}));
    EXPECT_EQ(fresh.Solution(), V({1, 2, 3, 4, 5, 6}));
  }
}

TEST(Rmsprop, CentredVarianceNeverGoesNegativeAndMomentumCanBeAdded) {
  core::Run run = Must(
      Run::Start({"rmsprop", {{"centered", 1}, {"decay", 0.3}}, DataType::kFloat32}, V({0, 0, 0})));
  for (int i = 0; i < 100; ++i) Must(run.Step({V({0.1, 0.7, 1.3})}));
  run = Must(run.With({"rmsprop", {{"centered", 1}, {"momentum", 0.5}}, DataType::kFloat32}));
  EXPECT_TRUE(run.Step({V({1, 1, 1})}).ok());
}

}  // namespace
}  // namespace gradus::core
