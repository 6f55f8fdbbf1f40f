// One float32 Adam step: core with all its checks, plain Eigen, and the memory traffic alone.

#include <benchmark/benchmark.h>

#include <Eigen/Core>

#include "gradus/core/run.h"

namespace gradus::core {
namespace {

Eigen::ArrayXf Gradient(const benchmark::State& state) {
  return Eigen::ArrayXf::LinSpaced(state.range(), 0.5, 1.5);
}

void Core(benchmark::State& state, const char* method) {
  const Eigen::ArrayXf g = Gradient(state);
  const Evaluation evaluation{Vector::Copy(std::span(g.data(), g.size()))};
  Run run = *Run::Start({.method = method, .data_type = DataType::kFloat32}, evaluation.gradient);
  for (int warm = 0; warm < 2; ++warm)
    run.Step(evaluation).IgnoreError();  // Touches the spare buffers.
  for ([[maybe_unused]] auto iteration : state) {
    if (!run.Step(evaluation).ok()) state.SkipWithError("the step was refused");
  }
}

void CoreAdam(benchmark::State& state) { Core(state, "adam"); }
void CoreMomentum(benchmark::State& state) { Core(state, "momentum"); }

// Long enough for both moments to have decayed through the subnormal range.
void CoreAdamAfterZeros(benchmark::State& state) {
  const Evaluation zero{Vector::Filled(DataType::kFloat32, state.range(), 0)};
  const Vector ones = Vector::Filled(DataType::kFloat32, state.range(), 1);
  Run run = *Run::Start({.method = "adam", .data_type = DataType::kFloat32}, ones);
  absl::Status status = run.Step({ones});
  for (int step = 0; step < 100'000; ++step) status.Update(run.Step(zero));
  for ([[maybe_unused]] auto iteration : state) status.Update(run.Step(zero));
  if (!status.ok()) state.SkipWithError("a step was refused");
}

void EigenAdam(benchmark::State& state) {
  const Eigen::ArrayXf g = Gradient(state);
  Eigen::ArrayXf x = g;
  Eigen::ArrayXf m = 0 * g;
  Eigen::ArrayXf s = 0 * g;
  double power1 = 1;
  double power2 = 1;
  for ([[maybe_unused]] auto iteration : state) {
    power1 = power1 < 1e-30 ? 0 : power1 * 0.9;
    power2 = power2 < 1e-30 ? 0 : power2 * 0.999;
    m = 0.9F * m + 0.1F * g;
    s = 0.999F * s + 0.001F * g.square();
    x -= static_cast<float>(1e-3 / (1 - power1)) * m /
         ((s * static_cast<float>(1 / (1 - power2))).sqrt() + 1e-8F);
    benchmark::DoNotOptimize(x.data());
    benchmark::ClobberMemory();
  }
}

void ReadFourWriteThree(benchmark::State& state) {
  const Eigen::ArrayXf g = Gradient(state);
  Eigen::ArrayXf x = g;
  Eigen::ArrayXf m = g;
  Eigen::ArrayXf s = g;
  for ([[maybe_unused]] auto iteration : state) {
    for (Eigen::Index i = 0; i < g.size(); ++i) {
      const float step = g[i];
      x[i] += step;
      m[i] += step;
      s[i] += step;
    }
    benchmark::DoNotOptimize(x.data());
    benchmark::ClobberMemory();
  }
}

constexpr auto kSizes = [](auto* family) {
  family->RangeMultiplier(10)->Range(10, 10'000'000)->Unit(benchmark::kMicrosecond)->UseRealTime();
};

BENCHMARK(CoreAdam)->Apply(kSizes);
BENCHMARK(EigenAdam)->Apply(kSizes);
BENCHMARK(ReadFourWriteThree)->Apply(kSizes);
BENCHMARK(CoreAdamAfterZeros)->Arg(10'000)->Unit(benchmark::kMicrosecond)->UseRealTime();
BENCHMARK(CoreMomentum)->Apply(kSizes);

}  // namespace
}  // namespace gradus::core
