#include "gradus/core/checkpoint.h"

#include <sstream>

#include "gradus/core/optimizer.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

absl::StatusOr<Checkpoint> Decode(std::string bytes) {
  Reader reader(std::move(bytes));
  return ReadCheckpoint(reader);
}

Run SteppedAdam() {
  Run run = Must(Run::Start({"adam", {{"beta1", 0.5}, {"beta2", 0.8}}}, V({3, 4})));
  Drive(run, Bowl("adam"), 3);
  return run;
}

TEST(Checkpoint, SavedHyperparametersGovern) {
  const Spec spec = Must(Decode(WriteCheckpoint(SteppedAdam(), "").ToString())).run.spec();
  EXPECT_EQ(spec.hyperparameters, (Hyperparameters{{"learning_rate", 1e-3},
                                                   {"beta1", 0.5},
                                                   {"beta2", 0.8},
                                                   {"epsilon", 1e-8},
                                                   {"weight_decay", 0}}));
}

TEST(Checkpoint, AnyCutOrFlippedByteIsRefused) {
  const std::string bytes = WriteCheckpoint(SteppedAdam(), "annex").ToString();
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_FALSE(Decode(flipped).ok()) << i;
    EXPECT_TRUE(Refused(Decode(bytes.substr(0, i)), StatusCode::kDataLoss, "cut short")) << i;
  }
  EXPECT_TRUE(Refused(Decode(bytes + "x"), StatusCode::kDataLoss, "more follows"));
}

TEST(Checkpoint, SlotThatIsMissingOrOfTheWrongLengthIsRefused) {
  const core::Run run = SteppedAdam();
  State state = run.state();
  state.vectors.Set("m", V({1}));
  EXPECT_TRUE(Refused(Run::Restore(run.spec(), state), StatusCode::kDataLoss, "slot \"m\" has 1"));
  state.vectors.Erase("m");
  EXPECT_TRUE(Refused(Run::Restore(run.spec(), state), StatusCode::kDataLoss));
}

TEST(Checkpoint, NewerFormatIsNamed) {
  std::string bytes = WriteCheckpoint(SteppedAdam(), "").ToString();
  bytes[8] = 99;
  EXPECT_TRUE(Refused(Decode(bytes), StatusCode::kFailedPrecondition, "version 99"));
}

TEST(Optimizer, SavesAndLoadsInMidRunWithNoServer) {
  const Eigen::VectorXd target =
      Eigen::VectorXd::LinSpaced(200'000, -1, 1);  // More than one piece.
  Optimizer optimizer =
      Must(Optimizer::Create({.method = "lbfgs"}, Eigen::VectorXd::Zero(target.size())));
  while (optimizer.progress().running()) {
    const Eigen::VectorXd error = optimizer.Ask() - target;
    Must(optimizer.Tell(error, error.squaredNorm() / 2));
    std::stringstream file;
    Must(optimizer.Save(file));
    optimizer = Must(Optimizer::Load(file));
  }
  EXPECT_LE((optimizer.Solution() - target).cwiseAbs().maxCoeff(), 1e-6);
}

}  // namespace
}  // namespace gradus::core
