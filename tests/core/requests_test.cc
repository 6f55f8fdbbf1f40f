// A query with several requests, from a method whose step shows the order of their answers.

#include <algorithm>

#include "gradus/core/linalg/algebra.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

// Asks for the gradients at x − 1, x and x + 1, and moves by g₀ + 10 g₁ + 100 g₂.
class ThreePoints final : public Method {
 public:
  State Start(Vector point) const override { return {.requests = Around(point)}; }

  absl::StatusOr<Obstacle> Tell(const State& state, std::span<const Evaluation> answers,
                                Change& change) const override {
    const double move =
        answers[0].gradient[0] + 10 * answers[1].gradient[0] + 100 * answers[2].gradient[0];
    change.state.requests = Around(V({Solution(state)[0] + move}));
    return Obstacle();
  }

  Vector Solution(const State& state) const override { return state.requests[1].point; }
  void OnStopOrReopen(const State& /*before*/, bool /*stalled*/,
                      Change& /*change*/) const override {}
  bool OnSpecChanged(const Spec& /*before*/, State& /*state*/) const override { return true; }
  bool IsValidState(const State& state) const override { return state.requests.size() == 3; }

 private:
  static Requests Around(const Vector& x) {
    return {{0, V({x[0] - 1})}, {1, x}, {2, V({x[0] + 1})}};
  }
};

class SeveralRequests : public ::testing::Test {
 protected:
  static Evaluation Answer(uint32_t id) { return {.gradient = V({id + 1.0}), .request = id}; }
  core::Run Start() const { return Must(Run::Start(info_, {.method = "three_points"}, V({0}))); }

  const MethodInfo info_{
      .name = "three_points",
      .make = [](const Spec&, const Box&) { return std::make_unique<ThreePoints>(); },
      .peak_vectors = [](const Spec&) { return size_t{9}; }};
};

TEST_F(SeveralRequests, MakeTheSameStepInAnyOrderOfAnswers) {
  std::vector<uint32_t> order{0, 1, 2};
  do {
    core::Run run = Start();
    for (size_t answered = 0; answered < 3; ++answered) {
      EXPECT_EQ(run.Ask().step, 1);
      EXPECT_EQ(run.Ask().requests.size(), 3 - answered);
      Must(run.Step(Answer(order[answered])));
    }
    EXPECT_EQ(run.Ask().step, 2);
    EXPECT_EQ(run.Solution()[0], 321);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(SeveralRequests, SecondAnswerAndUnknownIdAreRefused) {
  core::Run run = Start();
  Must(run.Step(Answer(1)));
  EXPECT_TRUE(Refused(run.Step(Answer(1)), StatusCode::kInvalidArgument, "request 1"));
  EXPECT_TRUE(Refused(run.Step(Answer(3)), StatusCode::kInvalidArgument, "request 3"));
}

TEST_F(SeveralRequests, AnswersSoFarAreStoredWithTheState) {
  core::Run run = Start();
  Must(run.Step(Answer(2)));
  format::MessageWriter writer;
  format::proto::State stored;
  writer.Write(run.state(), stored);

  core::Run restored = Start();
  const format::MessageReader reader(writer.table().vectors());
  restored.Apply(Must(restored.ChangeTo(reader.Read<State>(stored))));
  for (const uint32_t id : {0, 1}) Must(restored.Step(Answer(id)));
  EXPECT_EQ(restored.Solution()[0], 321);
}

}  // namespace
}  // namespace gradus::core
