// Runs that work from values or residuals.

#include <algorithm>
#include <random>

#include "gradus/core/optimizer.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

std::vector<Spec> BlackBoxSpecs() {
  return {{.method = "levenberg_marquardt"},
          {.method = "levenberg_marquardt", .fit = {.loss = "cauchy"}},
          {.method = "lbfgs", .differences = true},
          {.method = "lbfgs", .data_type = DataType::kFloat32, .differences = true},
          {.method = "cg_polak_ribiere", .differences = true},
          {.method = "gradient_descent",
           .hyperparameters = {{"learning_rate", 0.1}},
           .stop = {.gradient_tolerance = 1e-5},
           .differences = true}};
}

const Vector& Start() {
  static const Vector start = V({0, 2.5, -0.5});
  return start;
}

TEST(BlackBox, EndsOnTheSameBitsInAnyOrderAndSavedAfterEveryAnswer) {
  std::mt19937_64 random(1);
  for (const Spec& spec : BlackBoxSpecs()) {
    SCOPED_TRACE(spec.method);
    core::Run straight = Must(Run::Start(spec, Start()));
    Drive(straight, Bowl(spec.method));
    EXPECT_EQ(straight.progress().state, RunState::kConverged) << straight.progress().stop_reason;
    for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(straight.Solution()[i], 1, 1e-4);

    core::Run shuffled = Must(Run::Start(spec, Start()));
    while (shuffled.progress().running()) {
      const Requests open = shuffled.Ask().requests;
      const Request& any = open[random() % open.size()];
      Must(shuffled.Step(Bowl(spec.method)({any.id, any.Where(), any.want})));
      shuffled = Must(FromBits(Bits(shuffled)));
    }
    EXPECT_EQ(shuffled.Solution(), straight.Solution());
    EXPECT_EQ(shuffled.progress(), straight.progress());
  }
}

TEST(BlackBox, RaisingTheStepLimitCarriesOnAsIfItWereNeverThere) {
  for (Spec spec : BlackBoxSpecs()) {
    SCOPED_TRACE(spec.method);
    core::Run straight = Must(Run::Start(spec, Start()));
    const std::vector<Vector> expected = Drive(straight, Bowl(spec.method));
    spec.stop.max_steps = 1;
    core::Run halting = Must(Run::Start(spec, Start()));
    std::vector<Vector> asked;
    for (uint64_t limit = 2; halting.progress().running(); ++limit) {
      std::ranges::copy(Drive(halting, Bowl(spec.method)), std::back_inserter(asked));
      spec.stop.max_steps = limit;
      halting = Must(halting.With(spec));
    }
    EXPECT_EQ(asked, expected);
  }
}

TEST(BlackBox, StaysInsideTheBoundsAndEndsOnThem) {
  for (Spec spec : BlackBoxSpecs()) {
    if (!Must(FindMethod(spec.method))->capabilities.takes_bounds) continue;
    SCOPED_TRACE(spec.method);
    spec.bounds = {V({0, 2, -0.5}), V({0.5, 2.5, -0.5})};
    core::Run run = Must(Run::Start(spec, Start()));
    for (const Vector& point : Drive(run, Bowl(spec.method))) {
      for (size_t i = 0; i < 3; ++i)
        ASSERT_TRUE(point[i] >= spec.bounds.lower[i] && point[i] <= spec.bounds.upper[i]);
    }
    EXPECT_EQ(run.progress().state, RunState::kConverged) << run.progress().stop_reason;
    EXPECT_EQ(run.Solution().As(DataType::kFloat64), V({0.5, 2, -0.5}));
  }
}

TEST(BlackBox, FailureAtTheStartStallsWithItsReason) {
  for (const Spec& spec : BlackBoxSpecs()) {
    core::Run run = Must(Run::Start(spec, Start()));
    Drive(run, [](const Request& job) { return Evaluation{.failed = true, .request = job.id}; });
    EXPECT_EQ(run.progress().state, RunState::kStalled);
    EXPECT_THAT(run.progress().stop_reason, ::testing::HasSubstr("has failed at the point"));
  }
}

TEST(Fit, InThisProcessTakesAJacobianWithARowForEachResidual) {
  Eigen::MatrixXd design(3, 2);
  design << 1, 0, 1, 1, 1, 2;
  const Eigen::Vector3d observed(1, 2, 4);
  Optimizer fit = Must(Optimizer::Create({.method = "levenberg_marquardt", .differences = false},
                                         Eigen::Vector2d(0, 0)));
  while (fit.progress().running()) {
    Must(fit.want() == Want::kJacobian ? fit.TellJacobian(design)
                                       : fit.TellResiduals(design * fit.Ask() - observed));
  }
  EXPECT_NEAR(fit.Solution()[0], 5.0 / 6, 1e-14);
  EXPECT_NEAR(fit.Solution()[1], 1.5, 1e-14);
}

}  // namespace
}  // namespace gradus::core
