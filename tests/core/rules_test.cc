#include <cmath>

#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

Run Begin(const std::string& method, Hyperparameters hyperparameters,
          const std::vector<double>& start, DataType type = DataType::kFloat64) {
  return Must(Run::Start(
      {.method = method, .hyperparameters = std::move(hyperparameters), .data_type = type},
      V(start)));
}

TEST(Rules, NanGradientIsRefusedByIndexAndLeavesNoTrace) {
  core::Run run = Begin("adam", {{"learning_rate", 0.1}}, {1, 1});
  core::Run clean = run;
  Must(run.Step({V({1, 1})}));
  EXPECT_TRUE(Refused(run.Step({V({NAN, 1})}), StatusCode::kInvalidArgument, "index 0"));
  Must(run.Step({V({1, 1})}));
  Must(clean.Step({V({1, 1})}));
  Must(clean.Step({V({1, 1})}));
  EXPECT_EQ(run.state(), clean.state());
}

TEST(Rules, GradientWhoseSquareOverflowsIsRefused) {
  for (const auto& [type, huge] :
       {std::pair(DataType::kFloat32, 1e21), std::pair(DataType::kFloat64, 1e160)}) {
    for (const char* method : {"adam", "adam_hd", "adagrad", "rmsprop", "adadelta"}) {
      core::Run run = Begin(method, {}, {1, 1}, type);
      const std::string before = Bits(run);
      EXPECT_TRUE(Refused(run.Step({V({1, huge})}), StatusCode::kOutOfRange, "index 1")) << method;
      EXPECT_EQ(Bits(run), before);
    }
  }
}

TEST(Rules, BoundsDoNotHideAnOverflow) {
  for (const char* method : {"gradient_descent", "momentum", "nesterov"}) {
    const Spec spec{.method = method,
                    .hyperparameters = {{"learning_rate", 1e300}},
                    .bounds = {V({-1}), V({1})}};
    EXPECT_TRUE(
        Refused(Must(Run::Start(spec, V({0}))).Step({V({1e300})}), StatusCode::kOutOfRange));
  }
}

TEST(Rules, WhatFloat32CannotHoldIsRefusedAtCreation) {
  Spec spec{.method = "adam", .data_type = DataType::kFloat32};
  EXPECT_TRUE(Refused(Run::Start(spec, V({1e39})), StatusCode::kInvalidArgument, "initial_point"));
  spec.hyperparameters = {{"epsilon", 1e-50}};
  EXPECT_TRUE(Refused(Run::Start(spec, V({1})), StatusCode::kInvalidArgument, "epsilon"));
  spec.hyperparameters = {{"beta2", 1 - 1e-12}};
  EXPECT_TRUE(Refused(Run::Start(spec, V({1})), StatusCode::kInvalidArgument, "beta2"));
}

TEST(Rules, DecayingStateNeverBecomesSubnormal) {
  for (const char* method : {"adam", "momentum", "nesterov", "sgdn_hd", "adadelta"}) {
    core::Run run = Begin(method, {}, {1}, DataType::kFloat32);
    Must(run.Step({V({1})}));
    for (int i = 0; i < 1500; ++i) {
      Must(run.Step({V({0})}));
      ASSERT_NE(std::fpclassify(Asked(run).point.values<float>()[0]), FP_SUBNORMAL) << method;
      for (const auto& [name, vector] : std::get<RuleState>(run.state().method).slots) {
        ASSERT_NE(std::fpclassify(vector.values<float>()[0]), FP_SUBNORMAL)
            << method << " " << name;
      }
    }
  }
}

TEST(Rules, StepCounterRisesByOnePastTheLimitsOfSmallerTypes) {
  for (const uint64_t steps : {uint64_t{1} << 24, (uint64_t{1} << 32) - 1}) {
    const core::Run fresh = Begin("adam", {}, {1}, DataType::kFloat32);
    State state = fresh.state();
    state.progress.steps = state.progress.iterations = steps;
    core::Run run = Must(Run::Restore(fresh.spec(), state));
    Must(run.Step({V({1})}));
    EXPECT_EQ(run.progress().steps, steps + 1);
    EXPECT_EQ(run.Ask().step, steps + 2);
  }
}

TEST(Rules, FormsOfMomentumPartWhenTheRateChanges) {
  for (const auto& [torch_form, expected] : {std::pair(0.0, -1.6), std::pair(1.0, -1.15)}) {
    core::Run run = Begin("momentum", {{"momentum", 0.5}, {"torch_form", torch_form}}, {0});
    Must(run.Step({.gradient = V({1}), .learning_rate = 1}));
    Must(run.Step({.gradient = V({1}), .learning_rate = 0.1}));
    EXPECT_DOUBLE_EQ(run.Solution()[0], expected);
  }
}

TEST(Rules, NesterovAsksAtTheLookAheadPoint) {
  core::Run run = Begin("nesterov", {{"learning_rate", 0.1}, {"momentum", 0.9}}, {1});
  for (const auto& [query, solution] :
       {std::pair(1.0, 0.9), std::pair(0.81, 0.729), std::pair(0.5751, 0.51759)}) {
    EXPECT_NEAR(Asked(run).point[0], query, 1e-15);
    Must(run.Step({Asked(run).point}));
    EXPECT_NEAR(run.Solution()[0], solution, 1e-15);
  }
}

TEST(Rules, UpdateKeepsThePendingLookAhead) {
  core::Run run = Begin("nesterov", {{"learning_rate", 0.1}}, {1});
  Must(run.Step({V({1})}));
  EXPECT_EQ(
      Asked(Must(run.With({.method = "nesterov", .hyperparameters = {{"momentum", 0.1}}}))).point,
      Asked(run).point);
}

TEST(Rules, SettingTheRateRestartsAnAdaptedOne) {
  core::Run run = Begin("sgd_hd", {{"learning_rate", 0.1}, {"hyper_learning_rate", 0.01}}, {0});
  Must(run.Step({V({1})}));
  Must(run.Step({V({1})}));
  EXPECT_TRUE(Refused(run.Step({.gradient = V({1}), .learning_rate = 1}),
                      StatusCode::kInvalidArgument, "sets its own"));
  run =
      Must(run.With({.method = "sgd_hd",
                     .hyperparameters = {{"learning_rate", 0.5}, {"hyper_learning_rate", 0.01}}}));
  Must(run.Step({V({1})}));
  EXPECT_DOUBLE_EQ(run.progress().learning_rate.value_or(0), 0.51);
}

TEST(Rules, VelocityAtABoundIsTheMoveThatWasMade) {
  const Spec spec{.method = "momentum",
                  .hyperparameters = {{"learning_rate", 1}, {"momentum", 0.5}},
                  .bounds = {.upper = V({1})}};
  core::Run run = Must(Run::Start(spec, V({0})));
  Must(run.Step({V({-8})}));  // v = 1, not 8.
  Must(run.Step({V({1})}));
  EXPECT_EQ(run.Solution()[0], 0.5);
}

TEST(StopRules, SolutionIsTheVeryPointThatMetTheTolerance) {
  core::Run run = Must(Run::Start({.method = "nesterov",
                                   .hyperparameters = {{"learning_rate", 0.1}},
                                   .stop = {.gradient_tolerance = 0.01}},
                                  V({1})));
  const auto queries = Drive(run, [](const Request& query) { return Evaluation{query.point}; });
  EXPECT_EQ(run.progress().state, RunState::kConverged);
  EXPECT_EQ(run.Solution(), queries.back());
  EXPECT_LE(std::abs(run.Solution()[0]), 0.01);
  EXPECT_TRUE(Refused(run.Step({V({1})}), StatusCode::kFailedPrecondition, "stopped"));
}

TEST(StopRules, ValueToleranceNeedsValuesAndIsRelative) {
  core::Run run = Must(Run::Start({.method = "adam", .stop = {.value_tolerance = 0.01}}, V({1})));
  EXPECT_TRUE(Refused(run.Step({V({1})}), StatusCode::kInvalidArgument, "value is missing"));
  for (const double value : {1000, 980}) Must(run.Step({V({1}), value}));
  EXPECT_TRUE(run.progress().running());
  Must(run.Step({V({1}), 971}));
  EXPECT_EQ(run.progress().state, RunState::kConverged);
}

TEST(Settings, MistakesNameWhatIsAllowed) {
  const auto start = [](const Spec& spec) { return Run::Start(spec, V({1})); };
  constexpr auto kBad = StatusCode::kInvalidArgument;
  EXPECT_TRUE(Refused(start({.method = "adma"}), kBad, "adadelta, adam"));
  EXPECT_TRUE(Refused(start({"adam", {{"beta", 1}}}), kBad, "beta1, beta2"));
  EXPECT_TRUE(Refused(start({"adam", {{"beta1", 1}}}), kBad, "beta1 is 1; it must be in [0, 1)"));
  EXPECT_TRUE(Refused(start({"adadelta", {{"epsilon_outside", 1}}}), kBad, "explicit epsilon"));
  EXPECT_TRUE(Refused(start({.method = "adam", .stop = {.gradient_tolerance = NAN}}), kBad,
                      "gradient_tolerance"));
  EXPECT_TRUE(Refused(start({.method = "adam", .bounds = {V({2})}}), kBad, "outside its bounds"));
  EXPECT_TRUE(Refused(start({.method = "adam", .bounds = {V({2}), V({0})}}), kBad, "[2, 0]"));
  EXPECT_TRUE(
      Refused(start({.method = "adam", .bounds = {V({0, 0})}}), kBad, "bounds.lower has 2"));
  EXPECT_TRUE(Refused(Begin("momentum", {}, {1}).With({"momentum", {{"torch_form", 1}}}), kBad,
                      "cannot change"));
}

}  // namespace
}  // namespace gradus::core
