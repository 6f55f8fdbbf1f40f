#include <sstream>

#include "gradus/core/format/spec.h"
#include "gradus/core/optimizer.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::core {
namespace {

Run SteppedAdam() {
  Run run = Must(Run::Start({"adam", {{"beta1", 0.5}, {"beta2", 0.8}}}, V({3, 4})));
  Drive(run, Bowl("adam"), 3);
  return run;
}

TEST(Export, SavedHyperparametersGovern) {
  const Spec spec = Must(FromBits(Bits(SteppedAdam()))).spec();
  EXPECT_EQ(spec.hyperparameters, (Hyperparameters{{"learning_rate", 1e-3},
                                                   {"beta1", 0.5},
                                                   {"beta2", 0.8},
                                                   {"epsilon", 1e-8},
                                                   {"weight_decay", 0}}));
}

TEST(Export, AnyCutOrFlippedByteIsRefused) {
  const std::string bytes = Bits(SteppedAdam());
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_FALSE(FromBits(flipped).ok()) << i;
    EXPECT_TRUE(Refused(FromBits(bytes.substr(0, i)), StatusCode::kDataLoss, "cut short")) << i;
  }
  EXPECT_TRUE(Refused(FromBits(bytes + "x"), StatusCode::kDataLoss, "more follows"));
}

TEST(Export, SlotThatIsMissingOrOfTheWrongLengthIsRefused) {
  const core::Run run = SteppedAdam();
  State state = run.state();
  Named<Vector>& slots = std::get<RuleState>(state.method).slots;
  slots.Set("m", V({1}));
  EXPECT_TRUE(Refused(Run::Restore(run.spec(), state), StatusCode::kDataLoss, "has 1 float64"));
  slots.Erase("m");
  EXPECT_TRUE(Refused(Run::Restore(run.spec(), state), StatusCode::kDataLoss));
}

// Reads an export of Adam after `edit` has made it look like that of a later release.
absl::Status ReadEdited(const std::function<void(format::proto::Snapshot&)>& edit) {
  format::Encoder encoder;
  format::WriteRun(SteppedAdam(), encoder);
  edit(*encoder.header().mutable_snapshot());
  return FromBits(testing::BytesOf(format::ToExport(encoder.Finish()))).status();
}

void AddField(format::Message& message) {
  message.GetReflection()->MutableUnknownFields(&message)->AddVarint(999, 1);
}

TEST(Export, MethodFieldOrValueFromALaterReleaseIsNamed) {
  using Snapshot = format::proto::Snapshot;
  const auto new_method = [](Snapshot& snapshot) {
    v1::Method& method = *snapshot.mutable_settings()->mutable_spec()->mutable_method();
    method.Clear();
    AddField(method);
  };
  const auto new_field = [](Snapshot& snapshot) {
    AddField(*snapshot.mutable_state()->mutable_requests(0));
  };
  const auto new_value = [](Snapshot& snapshot) {
    snapshot.mutable_state()->mutable_requests(0)->set_want(static_cast<v1::Want>(77));
  };
  const StatusCode code = StatusCode::kFailedPrecondition;
  EXPECT_TRUE(Refused(ReadEdited(new_method), code, "Method has field number 999"));
  EXPECT_TRUE(Refused(ReadEdited(new_field), code, "Request has field number 999"));
  EXPECT_TRUE(Refused(ReadEdited(new_value), code, "Request.want has the value 77"));
}

TEST(Export, HoldsAVectorThatIsSharedOnlyOnce) {
  // At its start, a search's query, iterate and best point are one vector.
  const Vector start = Vector::Filled(DataType::kFloat64, 10'000, 1);
  EXPECT_LT(Bits(Must(Run::Start({"lbfgs"}, start))).size(), start.bytes().size() + 1000);
}

TEST(Export, GroupNameThatIsNotUtf8IsEscaped) {
  const Spec spec{.method = "adam", .groups = {{"caf\xe9", 1}, {"caf\xc3\xa9", 1}}};
  const core::Run loaded = Must(FromBits(Bits(Must(Run::Start(spec, V({1, 2}))))));
  EXPECT_EQ(loaded.spec().groups[0].name, "caf\\xe9");
  EXPECT_EQ(loaded.spec().groups[1].name, "caf\xc3\xa9");
}

TEST(Export, EnumsHaveTheNumbersOfTheApi) {
  for (const auto& [state, expected] :
       {std::pair(RunState::kRunning, v1::SESSION_STATE_RUNNING),
        std::pair(RunState::kConverged, v1::SESSION_STATE_CONVERGED),
        std::pair(RunState::kStepLimit, v1::SESSION_STATE_STEP_LIMIT),
        std::pair(RunState::kStalled, v1::SESSION_STATE_STALLED)}) {
    v1::Progress message;
    format::ToMessage(Progress{.state = state}, message);
    EXPECT_EQ(message.state(), expected);
  }
}

TEST(Export, NewerFormatIsNamed) {
  std::string bytes = Bits(SteppedAdam());
  bytes[8] = 99;
  EXPECT_TRUE(Refused(FromBits(bytes), StatusCode::kFailedPrecondition, "version 99"));
}

TEST(Optimizer, SavesAndLoadsInMidRunWithNoServer) {
  const Eigen::VectorXd target = Eigen::VectorXd::LinSpaced(200'000, -1, 1);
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
