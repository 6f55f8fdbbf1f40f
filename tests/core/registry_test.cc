// What every method that takes gradients must do. RC_PARAMS seeds the properties.

#include <hwy/targets.h>
#include <rapidcheck.h>

#include <atomic>
#include <random>
#include <thread>

#include "gradus/core/linalg/threads.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

// Each method in each form and type.
std::vector<Spec> EverySpec() {
  std::vector<Spec> specs;
  for (const MethodInfo& method : Methods()) {
    for (const DataType type : {DataType::kFloat64, DataType::kFloat32}) {
      // fit_test.cc has the methods that take no gradient.
      if (method.capabilities.needs_residuals) continue;
      specs.push_back({.method = std::string(method.name), .data_type = type});
      const Spec plain = Must(Resolve(specs.back(), 1));
      for (const Hyperparameter& row : method.hyperparameters) {
        if (row.range.kind == Range::Kind::kFlag)
          specs.emplace_back(plain).hyperparameters.Set(row.name, 1);
      }
    }
  }
  return specs;
}

bool TakesBounds(const Spec& spec) {
  return Must(FindMethod(spec.method))->capabilities.takes_bounds;
}

Vector RandomPoint(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values(size);
  for (double& value : values) value = std::uniform_real_distribution(-0.5, 0.5)(random);
  return V(values);
}

bool SameOnEveryTarget(const Spec& spec, const Vector& start, int steps) {
  std::vector<std::string> results;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    EXPECT_EQ(SimdTarget(), hwy::TargetName(target));
    Run run = Must(Run::Start(spec, start));
    for (int i = 0; i < steps && run.progress().running(); ++i) {
      if (!run.Step(Bowl(spec.method)(Asked(run))).ok())
        break;  // A run that diverges must do so alike.
    }
    results.push_back(Bits(run));
  }
  hwy::SetSupportedTargetsForTest(0);
  return results.size() > 1 && std::ranges::count(results, results[0]) == std::ssize(results);
}

TEST(EveryMethod, GivesTheSameBitsOnEveryTargetAtAwkwardLengths) {
  for (const Spec& spec : EverySpec()) {
    for (const size_t size : {1, 7, 8, 9, 17, 16'385}) {
      EXPECT_TRUE(SameOnEveryTarget(spec, RandomPoint(size, size), 4))
          << spec.method << " " << size;
    }
  }
}

TEST(EveryMethod, GivesTheSameBitsOnEveryTarget) {
  const auto specs = EverySpec();
  EXPECT_TRUE(rc::check([&](uint64_t seed, bool bounded, bool extras) {
    Spec spec = specs[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, specs.size()))];
    if (extras && Must(FindMethod(spec.method))->capabilities.element_wise) {
      spec.hyperparameters.Set("weight_decay", 0.1);
      spec.clipping = {.max_norm = 20, .max_value = 3};
    }
    if (bounded && TakesBounds(spec)) spec.bounds = {V({-0.5}), V({0.501})};
    RC_ASSERT(SameOnEveryTarget(spec, RandomPoint(*rc::gen::inRange(1, 70), seed), 12));
  }));
}

TEST(EveryMethod, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Vector gradient = RandomPoint(1'100'003, 1);
  for (const char* method : {"adam", "nesterov", "sgd_hd"}) {
    std::vector<State> results;
    for (const int threads : {2, 4, 1}) {
      SetThreadCount(threads);
      core::Run run =
          Must(Run::Start({.method = method, .data_type = DataType::kFloat32}, gradient));
      for (int i = 0; i < 2; ++i) Must(run.Step({gradient}));
      results.push_back(run.state());
    }
    EXPECT_EQ(std::ranges::count(results, results[0]), 3) << method;
  }
}

TEST(Threads, TaskThatThrowsReachesTheCallerAndCostsNoThread) {
  SetThreadCount(2);
  for (int i = 0; i < 20; ++i)
    EXPECT_THROW(ParallelFor(2, [](size_t) { throw std::bad_alloc(); }), std::bad_alloc);
  // Each task waits for the other, so both threads must still be there.
  std::atomic<int> begun = 0;
  std::atomic<int> met = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  ParallelFor(2, [&](size_t) {
    ++begun;
    while (begun < 2 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    if (begun == 2) ++met;
  });
  SetThreadCount(1);
  EXPECT_EQ(met, 2);
}

TEST(EveryMethod, RefusedStepLeavesNoTrace) {
  const auto specs = EverySpec();
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    const Spec& spec = specs[seed % specs.size()];
    const size_t size = *rc::gen::inRange(1, 40);
    core::Run run = Must(Run::Start(spec, RandomPoint(size, seed)));
    Drive(run, Bowl(spec.method), *rc::gen::inRange(0, 6));
    const std::string before = Bits(run);

    Evaluation bad = Bowl(spec.method)(Asked(run));
    const int fault = *rc::gen::element(0, 1, 2);
    // At a trial point, a gradient that is not finite is an answer and not a fault.
    const auto* search = std::get_if<SearchState>(&run.state().method);
    if (fault == 0 || (search != nullptr && search->line_search)) {
      bad.gradient = RandomPoint(size + 1, seed);
    } else if (fault == 1) {
      bad.gradient.mutable_values<double>()[*rc::gen::inRange<size_t>(0, size)] =
          *rc::gen::element<double>(NAN, kInfinity, -kInfinity);
    } else {
      bad.value = NAN;
    }
    RC_ASSERT(!run.Step(bad).ok());
    RC_ASSERT(Bits(run) == before);
  }));
}

TEST(EveryMethod, SavedAfterEveryStepEndsOnTheSameBits) {
  for (const Spec& spec : EverySpec()) {
    core::Run steady = Must(Run::Start(spec, RandomPoint(9, 1)));
    core::Run restarted = steady;
    Drive(steady, Bowl(spec.method), 20);
    for (int i = 0; i < 20; ++i) {
      Drive(restarted, Bowl(spec.method), 1);
      restarted = Must(FromBits(Bits(restarted)));
    }
    EXPECT_EQ(Bits(restarted), Bits(steady)) << spec.method;
  }
}

TEST(EveryMethod, RaisingTheStepLimitCarriesOnAsIfItWereNeverThere) {
  for (Spec spec : EverySpec()) {
    spec.stop.max_steps = 8;
    core::Run steady = Must(Run::Start(spec, RandomPoint(9, 1)));
    Drive(steady, Bowl(spec.method));
    spec.stop.max_steps = 1;
    core::Run paused = Must(Run::Start(spec, RandomPoint(9, 1)));
    for (uint64_t limit = 1; limit <= 8; ++limit) {
      spec.stop.max_steps = limit;
      paused = Must(paused.With(spec));
      EXPECT_EQ(Drive(paused, Bowl(spec.method)).size(), 1);
      EXPECT_EQ(paused.progress().state, RunState::kStepLimit) << spec.method;
    }
    EXPECT_EQ(paused.Solution(), steady.Solution()) << spec.method;
  }
}

TEST(EveryMethod, DoesWhatItsCapabilitiesSayAndNoMore) {
  for (const MethodInfo& method : Methods()) {
    SCOPED_TRACE(method.name);
    const Capabilities& can = method.capabilities;
    const std::string name(method.name);
    const auto accepts = [](const Spec& spec) { return Run::Start(spec, V({1, 1})).ok(); };
    EXPECT_EQ(accepts({.method = name, .bounds = {V({0})}}), can.takes_bounds);
    EXPECT_EQ(accepts({.method = name, .schedule = {.warmup_steps = 3}}), can.takes_schedule);
    EXPECT_EQ(accepts({.method = name, .clipping = {.max_norm = 1}}), can.element_wise);
    EXPECT_EQ(accepts({.method = name, .row_size = 1}), can.takes_rows);

    core::Run run = Must(Run::Start({.method = name}, V({3, 3})));
    EXPECT_EQ(run.Tell({.gradient = V({1, 1}), .value = 1, .learning_rate = 0.1}).ok(),
              !can.adapts_rate);
    EXPECT_EQ(run.Tell({V({1, 1})}).ok(), !can.needs_values);
    Drive(run, Bowl(name), 1);
    EXPECT_EQ(Asked(run).want == Want::kProduct, can.needs_products);
  }
}

TEST(EveryMethod, FirstReportOfNanIsRefusedNotConverged) {
  for (Spec spec : EverySpec()) {
    spec.stop.gradient_tolerance = 1;
    core::Run run = Must(Run::Start(spec, V({1})));
    EXPECT_TRUE(Refused(run.Step({V({0}), NAN}), StatusCode::kInvalidArgument, "value"));
    EXPECT_TRUE(Refused(run.Step({.failed = true}), StatusCode::kInvalidArgument, "failed"));
    EXPECT_TRUE(run.progress().running());
  }
}

TEST(EveryMethod, StaysInTheBoxAndEndsOnItsEdgeOrRefusesBounds) {
  for (Spec spec : EverySpec()) {
    spec.bounds = {V({0}), V({2})};
    spec.stop.gradient_tolerance = 1e-9;
    if (!TakesBounds(spec)) {
      EXPECT_TRUE(
          Refused(Run::Start(spec, V({1})), StatusCode::kInvalidArgument, "cannot honour bounds"));
      continue;
    }
    core::Run run = Must(Run::Start(spec, V({1})));
    const auto far_parabola = testing::Scalar([](double x) { return (x - 20) * (x - 20); },
                                              [](double x) { return 2 * (x - 20); });
    for (const Vector& query : Drive(run, far_parabola, 20'000))
      ASSERT_TRUE(query[0] >= 0 && query[0] <= 2) << spec.method;
    EXPECT_EQ(run.progress().state, RunState::kConverged) << spec.method;
    EXPECT_EQ(run.Solution()[0], 2) << spec.method;
  }
}

TEST(EveryMethod, Float32QueriesKeepToBoundsThatItCannotHold) {
  for (Spec spec : EverySpec()) {
    if (!TakesBounds(spec)) continue;
    spec.bounds = {V({-0.1}), V({0.1})};  // 0.1f is above 0.1.
    core::Run run = Must(Run::Start(spec, V({0.1, 0.099})));
    for (const Vector& query : Drive(run, Bowl(spec.method), 30))
      EXPECT_LE(std::max(query[0], query[1]), 0.1);
  }
}

}  // namespace
}  // namespace gradus::core
