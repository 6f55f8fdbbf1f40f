#include <cmath>
#include <random>

#include "gradus/core/linalg/algebra.h"
#include "gradus/core/search/directions/bounded_step.h"
#include "gradus/core/search/line_search.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

using ::testing::HasSubstr;

class EverySearch : public ::testing::TestWithParam<const char*> {
 protected:
  static core::Run From(const std::vector<double>& start, Spec spec = {}) {
    spec.method = GetParam();
    return Must(Run::Start(spec, V(start)));
  }
};
INSTANTIATE_TEST_SUITE_P(, EverySearch,
                         ::testing::Values("steepest_descent", "cg_fletcher_reeves",
                                           "cg_polak_ribiere", "lbfgs"));

TEST_P(EverySearch, StepsBackFromWhereTheObjectiveIsUndefined) {
  const std::vector<Evaluation> undefined{{V({kInfinity}), kInfinity},
                                          {V({NAN}), NAN},
                                          {V({1}), -kInfinity},
                                          {V({NAN}), 0},
                                          {.failed = true}};
  for (const Evaluation& answer : undefined) {
    for (const double start : {3.0, 30.0}) {
      core::Run run = From({start});
      Drive(run, [&](const Request& query) {
        const double x = query.point[0];
        return x <= 0 ? answer : Evaluation{V({1 - 1 / x}), x - std::log(x)};
      });
      EXPECT_EQ(run.progress().state, RunState::kConverged);
      EXPECT_NEAR(run.Solution()[0], 1, 2e-6);
    }
  }
}

TEST_P(EverySearch, StopsAtAKinkWithTheLowestPointSeen) {
  core::Run run = From({5.3});
  const auto queries = Drive(run, testing::Scalar([](double x) { return std::abs(x - 2); },
                                                  [](double x) { return x < 2 ? -1 : 1; }));
  EXPECT_EQ(run.progress().state, RunState::kStalled);
  const Vector lowest =
      std::ranges::min(queries, {}, [](const Vector& x) { return std::abs(x[0] - 2); });
  EXPECT_EQ(run.Solution(), lowest);
  EXPECT_EQ(run.progress().value, std::abs(lowest[0] - 2));
  EXPECT_NEAR(lowest[0], 2, 1e-9);
}

TEST_P(EverySearch, BlamesAGradientOfTheWrongSignAndRecoversOnceItIsMended) {
  core::Run run = From({3});
  const auto square = [](double x) { return x * x; };
  EXPECT_LT(Drive(run, testing::Scalar(square, [](double x) { return -2 * x; })).size(), 25);
  EXPECT_EQ(run.progress().state, RunState::kStalled);
  EXPECT_THAT(run.progress().stop_reason, HasSubstr("gradient may be wrong"));
  EXPECT_EQ(run.Solution()[0], 3);

  run = Must(run.With({.method = GetParam(), .stop = {.max_steps = 100}}));
  Drive(run, testing::Scalar(square, [](double x) { return 2 * x; }));
  EXPECT_EQ(run.progress().state, RunState::kConverged);
}

TEST_P(EverySearch, TrialOnAHighPlateauIsNotConvergence) {
  core::Run run = From({0});
  Must(run.Step({V({1}), 12.1}));
  Must(run.Step({V({0}), 32.8}));
  EXPECT_TRUE(run.progress().running());
  EXPECT_EQ(run.progress().value, 12.1);
  EXPECT_EQ(run.Solution()[0], 0);
}

TEST_P(EverySearch, SaysWhenThereIsNoMinimum) {
  core::Run run = From({0});
  Drive(run, testing::Scalar([](double x) { return -x; }, [](double) { return -1; }));
  EXPECT_THAT(run.progress().stop_reason, HasSubstr("no minimum"));
}

TEST_P(EverySearch, SaysWhenEveryTrialIsUndefined) {
  core::Run run = From({1});
  Must(run.Step({V({1}), 1}));
  Drive(run, [](const Request&) { return Evaluation{.failed = true}; });
  EXPECT_THAT(run.progress().stop_reason, HasSubstr("undefined"));
}

TEST_P(EverySearch, ConvergesWhenValuesSinkIntoRounding) {
  core::Run run = From({0, 3, -2, 5}, {.stop = {.gradient_tolerance = 1e-10}});
  Drive(run, [](const Request& query) {
    Evaluation evaluation = Bowl("")(query);
    evaluation.value = evaluation.value.value_or(0) + 1e9;
    return evaluation;
  });
  EXPECT_EQ(run.progress().state, RunState::kConverged) << run.progress().stop_reason;
}

TEST_P(EverySearch, ConvergesOnValuesThatWereComputedInFloat32) {
  core::Run run = From({0, 3, -2, 5});
  Drive(run, [](const Request& query) {
    Evaluation evaluation = Bowl("")(query);
    evaluation.value = static_cast<float>(evaluation.value.value_or(0) + 10);
    return evaluation;
  });
  EXPECT_EQ(run.progress().state, RunState::kConverged) << run.progress().stop_reason;
}

TEST_P(EverySearch, ObjectiveInSmallUnitsIsNotConvergedAtItsStart) {
  core::Run run = From({5});
  Drive(run, testing::Scalar([](double x) { return 1e-12 * x * x; },
                             [](double x) { return 2e-12 * x; }));
  EXPECT_EQ(run.progress().state, RunState::kConverged);
  EXPECT_LE(std::abs(run.Solution()[0]), 5e-3);
}

TEST_P(EverySearch, ToleranceThatCannotBeMetEndsInAStall) {
  core::Run run = From({0, 0}, {.stop = {.gradient_tolerance = 0}});
  Drive(run, [](const Request& query) {
    const double x = query.point[0];
    const double y = query.point[1];
    // The 1e-30 keeps the gradient from ever being exactly zero.
    return Evaluation{V({std::exp(x) - 3 + 1e-30, 7 * y - 1}),
                      std::exp(x) - 3 * x + 3.5 * y * y - y};
  });
  EXPECT_EQ(run.progress().state, RunState::kStalled);
  EXPECT_NEAR(run.Solution()[0], std::log(3), 1e-7);
}

TEST_P(EverySearch, NoTrialIsFurtherThanMaxMove) {
  for (const DataType type : {DataType::kFloat64, DataType::kFloat32}) {
    core::Run run = From({-1.2, 1}, {.hyperparameters = {{"max_move", 0.03}}, .data_type = type});
    for (int i = 0; i < 300 && run.progress().running(); ++i) {
      ASSERT_LE(MaxAbs(Plus(Asked(run).point, -1, run.Solution())), 0.03);
      Must(run.Step(Rosenbrock(Asked(run))));
    }
    EXPECT_GT(run.progress().iterations, 20);
  }
}

TEST_P(EverySearch, TighterToleranceReopensAConvergedRun) {
  core::Run run = From({0, 3}, {.stop = {.gradient_tolerance = 0.1}});
  Drive(run, Bowl(""));
  EXPECT_FALSE(Must(run.With({.method = GetParam(), .stop = {.gradient_tolerance = 0.2}}))
                   .progress()
                   .running());
  run = Must(run.With({.method = GetParam(), .stop = {.gradient_tolerance = 1e-11}}));
  EXPECT_FALSE(Drive(run, Bowl("")).empty());
  EXPECT_EQ(run.progress().state, RunState::kConverged);
  EXPECT_LE(MaxAbs(Bowl("")({.point = run.Solution()}).gradient), 1e-11);
}

TEST_P(EverySearch, MoveThatWasCutShortDoesNotMeetTheValueTolerance) {
  core::Run run =
      From({-1.2, 1}, {.hyperparameters = {{"max_move", 1e-5}}, .stop = {.value_tolerance = 1e-3}});
  EXPECT_EQ(Drive(run, Rosenbrock, 50).size(), 50);
}

// A curved valley with an offset and a ripple, in four parameters, seen in other units.
testing::Objective Rescaled(int value_exponent, const std::vector<int>& exponents, double offset) {
  return [=](const Request& query) {
    std::vector<double> x(4);
    for (size_t i = 0; i < 4; ++i) x[i] = std::ldexp(query.point[i], -exponents[i]);
    Evaluation found = Bowl("")({.point = V(x)});
    const double across = x[1] - x[0] * x[0];
    std::vector<double> g{found.gradient[0] - 20 * x[0] * across, found.gradient[1] + 10 * across,
                          found.gradient[2] + std::cos(3 * x[2]), found.gradient[3]};
    for (size_t i = 0; i < 4; ++i) g[i] = std::ldexp(g[i], value_exponent - exponents[i]);
    const double value =
        found.value.value_or(0) + 5 * across * across + std::sin(3 * x[2]) / 3 + offset;
    return Evaluation{V(g), std::ldexp(value, value_exponent)};
  };
}

TEST_P(EverySearch, PowersOfTwoInTheUnitsChangeNeitherThePathNorTheEnding) {
  std::mt19937 random(7);
  const auto between = [&](int most) { return static_cast<int>(random() % (2 * most + 1)) - most; };
  for (int trial = 0; trial < 24; ++trial) {
    const bool is_lbfgs = GetParam() == std::string("lbfgs");
    const bool has_scales = trial % 3 != 0;
    const DataType type = trial % 4 == 3 ? DataType::kFloat32 : DataType::kFloat64;
    const int most = type == DataType::kFloat32 ? 12 : 60;
    const double offset = between(1) * 100.0;
    const std::vector<double> start{between(30) / 7.0, between(30) / 7.0, between(30) / 7.0, 0};
    const auto solve = [&](int value_exponent, const std::vector<int>& exponents) {
      const auto in_units = [&](std::vector<double> x) {
        for (size_t i = 0; i < 4; ++i) x[i] = std::ldexp(x[i], exponents[i]);
        return V(x);
      };
      Spec spec{.method = GetParam(), .data_type = type};
      if (has_scales) spec.scales = in_units({0.3, 1, 2, 5});
      if (is_lbfgs && trial % 2 == 0)
        spec.bounds = {in_units({-5, -5, -5, -1}), in_units({5, 5, kInfinity, 0.5})};
      if (is_lbfgs && trial % 5 == 0) spec.hyperparameters.Set("gradients_only", 1);
      core::Run run = Must(Run::Start(spec, in_units(start)));
      std::vector<double> path;
      for (const Vector& query : Drive(run, Rescaled(value_exponent, exponents, offset)))
        path.push_back(std::ldexp(query[0], -exponents[0]));
      EXPECT_EQ(run.progress().state, RunState::kConverged) << trial << run.progress().stop_reason;
      return path;
    };
    std::vector<int> exponents(4);
    for (int& exponent : exponents) exponent = has_scales ? between(most) : 0;
    EXPECT_EQ(solve(between(most), exponents), solve(0, {0, 0, 0, 0})) << trial;
  }
}

// Noise makes the run probe, start afresh and explore, so that every kind of state is saved.
TEST_P(EverySearch, RestartAfterEveryEvaluationOfANoisyObjectiveGivesTheSameBits) {
  for (const DataType type : {DataType::kFloat64, DataType::kFloat32}) {
    core::Run steady = From({0, 3, -2, 5}, {.data_type = type, .scales = V({1, 2, 3, 0.7})});
    core::Run restarted = steady;
    std::mt19937 random(1);
    bool has_probed = false;
    while (steady.progress().running()) {
      Evaluation evaluation = Bowl("")(Asked(steady));
      evaluation.value = evaluation.value.value_or(0) + 1 + 1e-12 * static_cast<double>(random());
      Must(steady.Step(evaluation));
      Must(restarted.Step(evaluation));
      restarted = Must(FromBits(Bits(restarted)));
      ASSERT_EQ(Bits(restarted), Bits(steady));
      has_probed = has_probed || std::get<SearchState>(steady.state().method).probe;
    }
    EXPECT_TRUE(has_probed);
  }
}

TEST(Lbfgs, KeepsItsCurvatureWhenTheObjectiveChanges) {
  const auto shifted = [](double shift) {
    return [shift](const Request& query) {
      std::vector<double> g(20);
      double value = shift;
      for (size_t i = 0; i < g.size(); ++i) {
        const double neighbour = i > 0 ? query.point[i - 1] - shift : 0;
        const double link = query.point[i] - shift - neighbour;
        value += link * link / 2;
        g[i] += link;
        if (i > 0) g[i - 1] -= link;
      }
      return Evaluation{V(g), value};
    };
  };
  core::Run run = Must(Run::Start({.method = "lbfgs"}, V(std::vector<double>(20))));
  Drive(run, shifted(1));
  core::Run fresh = Must(Run::Start({.method = "lbfgs"}, run.Solution()));
  run = Must(run.With({.method = "lbfgs"}, /*objective_changed=*/true));
  EXPECT_EQ(Asked(run).point, Asked(fresh).point);
  EXPECT_EQ(run.progress().value, std::nullopt);
  EXPECT_LT(2 * Drive(run, shifted(2)).size(), Drive(fresh, shifted(2)).size());
  EXPECT_NEAR(run.Solution()[19], 2, 1e-6);
}

TEST(Lbfgs, BoundThatIsLiftedAtAnyStepIsLeftBehind) {
  // The first parameter rests on its bound, and the gradient of the last is too small to respond.
  const auto objective = [](const Request& query) {
    const Evaluation bowl = Bowl("")({.point = V({query.point[0] - 4, query.point[1]})});
    return Evaluation{V({bowl.gradient[0], bowl.gradient[1], 1e-20}), bowl.value};
  };
  for (int steps = 1; steps < 20; ++steps) {
    core::Run run =
        Must(Run::Start({.method = "lbfgs", .bounds = {V({0}), V({1})}}, V({1, 0.2, 0.5})));
    Drive(run, objective, steps);
    run = Must(run.With({.method = "lbfgs", .bounds = {V({0}), V({10})}}));
    Drive(run, objective);
    EXPECT_NEAR(run.Solution()[0], 5, 1e-5) << steps;
  }
}

TEST(Lbfgs, ValuesOfAnEarlierObjectiveNeverMeetATolerance) {
  const auto limited = [](uint64_t steps) {
    return Spec{.method = "lbfgs", .stop = {.gradient_tolerance = 1e-6, .max_steps = steps}};
  };
  core::Run run = Must(Run::Start(limited(1000), V({-1.2, 1})));
  Drive(run, Rosenbrock);
  run = Must(Must(run.With(limited(10), /*objective_changed=*/true)).With(limited(1000)));
  EXPECT_TRUE(run.progress().running());
  EXPECT_EQ(run.progress().value, std::nullopt);
}

TEST_P(EverySearch, SlopeThatUnderflowsEndsTheRun) {
  core::Run run = From({1e-170}, {.stop = {.gradient_tolerance = 0}});
  Drive(run, testing::Scalar([](double x) { return x * x; }, [](double x) { return 2 * x; }), 9);
  EXPECT_EQ(run.progress().state, RunState::kStalled);
}

TEST_P(EverySearch, SavedStateThatLacksWhatItsPhaseNeedsIsRefused) {
  core::Run run = From({0, 3});
  Drive(run, Bowl(""), 1);
  State state = run.state();
  std::get<SearchState>(state.method).evidence = {.unexplored = 1};
  EXPECT_TRUE(Refused(Run::Restore(run.spec(), state), StatusCode::kDataLoss, "not one that"));
}

// The minimum of (x − 2)² + (x − 2)(y − 2) + (y − 2)² with x ≤ 1 is at (1, 2.5).
TEST(BoundedStep, FindsTheMinimumOfTheModelAlongABound) {
  const auto times_h = [](const Vector& v) {
    return V({(2 * v[0] - v[1]) / 3, (2 * v[1] - v[0]) / 3});
  };
  const Vector step = BoundedStep(V({-6, -6}), {V({-9, -9}), V({1, 9})}, times_h);
  EXPECT_EQ(step[0], 1);
  EXPECT_NEAR(step[1], 2.5, 1e-15);
}

TEST(Lbfgs, StartThatBoundsHeldInPlaceGoesOnOnceTheyAreLifted) {
  core::Run run = Must(Run::Start({.method = "lbfgs", .bounds = {.upper = V({0})}}, V({0, 0})));
  EXPECT_EQ(Drive(run, Bowl("")).size(), 1);
  run = Must(run.With({.method = "lbfgs"}));
  Drive(run, Bowl(""));
  EXPECT_EQ(run.progress().state, RunState::kConverged);
  EXPECT_NEAR(run.Solution()[1], 1, 1e-7);
}

TEST(SteepestDescent, SuccessiveStepsAreOrthogonal) {
  core::Run run = Must(Run::Start({.method = "steepest_descent"}, V({-1.2, 1})));
  std::vector<Vector> moves;
  for (uint64_t iteration = 0; iteration < 20; ++iteration) {
    const Vector from = run.Solution();
    while (run.progress().iterations == iteration) Must(run.Step(Rosenbrock(Asked(run))));
    const Vector move = Plus(run.Solution(), -1, from);
    moves.push_back(Scaled(1 / std::sqrt(Dot(move, move)), move));
    if (iteration > 0) EXPECT_NEAR(Dot(moves[iteration], moves[iteration - 1]), 0, 1e-4);
  }
}

TEST(PolakRibiere, RestartsWhenTheDirectionWouldClimb) {
  core::Run run = Must(Run::Start({.method = "cg_polak_ribiere"}, V({0})));
  Must(run.Step({V({1}), 0}));
  Must(run.Step({V({-0.3}), -0.35}));
  ASSERT_EQ(run.progress().iterations, 1);
  EXPECT_TRUE(run.progress().running());
  EXPECT_GT(Asked(run).point[0], run.Solution()[0]);
}

TEST(Lbfgs, SolvesRosenbrockInAboutAsManyEvaluationsAsSciPy) {
  core::Run run = Must(Run::Start({.method = "lbfgs"}, V({-1.2, 1})));
  EXPECT_LE(Drive(run, Rosenbrock).size(), 55);  // L-BFGS-B takes 45.
  EXPECT_NEAR(run.Solution()[1], 1, 1e-5);
}

TEST(Lbfgs, KeepsNoMorePairsThanItsMemory) {
  EXPECT_EQ(Must(Resolve({.method = "lbfgs"}, 100)).hyperparameters["memory"], 100);
  EXPECT_EQ(Must(Resolve({.method = "lbfgs"}, 1'000'000)).hyperparameters["memory"], 10);
  core::Run run = Must(Run::Start({"lbfgs", {{"memory", 3}}}, V({-1.2, 1})));
  Drive(run, Rosenbrock, 20);
  EXPECT_EQ(std::get<SearchState>(run.state().method).memory.pairs.size(), 3);
}

TEST(Lbfgs, BoundsSetInMidSearchHoldFromTheNextQuery) {
  for (int steps = 1; steps < 12; ++steps) {
    core::Run run = Must(Run::Start({.method = "lbfgs"}, V({-1.2, 1})));
    Drive(run, Rosenbrock, steps);
    const Vector pending = Asked(run).point;
    EXPECT_TRUE(Refused(run.With({.method = "lbfgs", .bounds = {V({9})}}),
                        StatusCode::kInvalidArgument, "outside"));
    run = Must(run.With({.method = "lbfgs", .bounds = {.upper = V({0.5, 9})}}));
    EXPECT_EQ(Asked(run).point, pending);
    for (const Vector& query : Drive(run, Rosenbrock)) ASSERT_LE(query[0], 0.5);
    EXPECT_EQ(run.Solution()[0], 0.5);
    EXPECT_NEAR(run.Solution()[1], 0.25, 1e-7);
  }
}

testing::Objective Diagonal(double a0, double a1, double b) {
  return [=](const Request& query) {
    const double shift = query.want == Want::kProduct ? 0 : b;
    return Evaluation{V({a0 * query.point[0] - shift, a1 * query.point[1] - shift})};
  };
}

TEST(LinearCg, ConvergesAtOnceAtTheMinimum) {
  core::Run run = Must(Run::Start({.method = "cg_linear"}, V({0, 0})));
  EXPECT_EQ(Drive(run, Diagonal(2, 5, 0)).size(), 1);
  EXPECT_EQ(run.progress().state, RunState::kConverged);
}

TEST(LinearCg, NamesAMatrixThatIsNotPositiveDefinite) {
  core::Run run = Must(Run::Start({.method = "cg_linear"}, V({0, 0})));
  Drive(run, Diagonal(1, -1, 1));
  EXPECT_EQ(run.progress().state, RunState::kStalled);
  EXPECT_THAT(run.progress().stop_reason, HasSubstr("not positive definite"));
}

TEST(LinearCg, ConvergesOnlyOnATrueGradient) {
  core::Run run = Must(Run::Start({.method = "cg_linear"}, V({0, 0})));
  Drive(run, Diagonal(2, 5, 1), 3);
  ASSERT_EQ(Asked(run).want, Want::kGradient);
  core::Run misled = run;
  Must(misled.Step({V({0.1, 0})}));
  EXPECT_TRUE(misled.progress().running());
  Drive(run, Diagonal(2, 5, 1), 1);
  EXPECT_EQ(run.progress().state, RunState::kConverged);
  EXPECT_NEAR(run.Solution()[1], 0.2, 1e-15);
}

TEST(LineSearch, FlatPointMustHaveFallenByATenThousandthOfWhatTheSlopePromised) {
  const LineSearchOptions terms{
      .initial_slope = -1, .wolfe_c2 = 0.9, .max_step = 1e300, .noise = 0};
  EXPECT_EQ(LineSearch(terms, 2).Observe(-1.9e-4, 0), LineSearch::Verdict::kHigher);
  EXPECT_EQ(LineSearch(terms, 2).Observe(-2.1e-4, 0), LineSearch::Verdict::kAccept);
}

TEST(LineSearch, CubicWithNoMinimumGivesAFiniteLongerStep) {
  EXPECT_DOUBLE_EQ(CubicMinimum({0, 0, -3}, {2, 2, 9}), 1);  // t³ − 3t
  for (const double change : {-0.5, -0.9, -1.0, -2.0}) {
    LineSearch search({.initial_slope = -1, .wolfe_c2 = 0.9, .max_step = 1e300, .noise = 0}, 1);
    EXPECT_EQ(search.Observe(change, -1), LineSearch::Verdict::kLower);
    EXPECT_TRUE(search.step() > 1 && search.step() < 25) << search.step();
  }
}

}  // namespace
}  // namespace gradus::core
