#include "gradus/client/client.h"

#include <thread>

#include "gradus/server/rpc/server.h"
#include "gradus/server/store/sqlite_store.h"
#include "gradus/tests/support/checks.h"

namespace gradus {
namespace {

class Clients : public ::testing::Test {
 protected:
  Clients() { spec_.mutable_method()->mutable_gradient_descent()->set_learning_rate(0.5); }

  std::unique_ptr<rpc::Server> Listen() {
    return Must(rpc::Server::Start(Must(rpc::ClaimAddress(address_)), table_));
  }

  TemporaryFolder folder_;
  const std::string address_ = "unix:" + (folder_.path() / "socket").string();
  std::unique_ptr<store::Store> store_ = Must(store::OpenSqliteStore(folder_.path()));
  session::SessionTable table_{*store_, {}};
  std::unique_ptr<rpc::Server> server_ = Listen();
  Client client_{{.address = address_}};
  v1::SessionSpec spec_;
};

TEST_F(Clients, NumberTheirStepsUntilTheSessionStops) {
  spec_.mutable_stop()->set_max_steps(3);
  Session session = Must(client_.Create(spec_, Eigen::Vector2d(8, -16)));
  while (session.running()) Must(session.Tell(session.point()));
  EXPECT_EQ(Must(session.Solution()), Eigen::Vector2d(1, -2));
  EXPECT_EQ(session.progress().state(), v1::SESSION_STATE_STEP_LIMIT);
}

TEST_F(Clients, RefusalKeepsTheServersWordsAndTheQuery) {
  Session session = Must(client_.Create(spec_, Eigen::Vector2d(8, -16)));
  const absl::Status refusal = session.Tell(Eigen::Vector2d(1, NAN));
  EXPECT_TRUE(Refused(refusal, StatusCode::kInvalidArgument, "index 1"));
  EXPECT_EQ(ReasonOf(refusal), "NOT_FINITE");
  Must(session.Tell(session.point()));
  EXPECT_EQ(session.point(), Eigen::Vector2d(4, -8));
}

TEST_F(Clients, WaitForAServerThatGoesAndComesBack) {
  Session session = Must(client_.Create(spec_, Eigen::Vector2d(8, -16)));
  Must(session.Tell(session.point()));
  server_.reset();
  const std::jthread restart([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    server_ = Listen();
  });
  Must(session.Tell(session.point()));
  EXPECT_EQ(session.point(), Eigen::Vector2d(2, -4));
}

TEST_F(Clients, SayWhenNoServerAnswers) {
  const Client nowhere({.address = address_ + "-absent", .connect_timeout = {}});
  EXPECT_TRUE(
      Refused(nowhere.List(), StatusCode::kUnavailable, "no Gradus server answers at unix:"));
}

TEST_F(Clients, MoveLargeVectorsAndBoundsInChunks) {
  const Eigen::VectorXd start = Eigen::VectorXd::LinSpaced(600'000, 1, 2);
  const Eigen::VectorXd lower = Eigen::VectorXd::LinSpaced(600'000, 0.9, 0.6);
  spec_.mutable_bounds()->mutable_lower()->mutable_values()->Assign(lower.begin(), lower.end());
  Session session = Must(client_.Create(spec_, start));
  Must(session.Tell(session.point()));
  EXPECT_EQ(session.point(), (start / 2).cwiseMax(lower));
  EXPECT_EQ(Must(session.Read(v1::POINT_KIND_LOWER_BOUND)), lower);

  Must(client_.Import("copy", Must(client_.Export(session.id()))));
  EXPECT_EQ(Must(client_.Open("copy")).point(), session.point());
}

TEST_F(Clients, SpeakFloat32) {
  spec_.set_data_type(v1::DATA_TYPE_FLOAT32);
  SessionF session = Must(client_.Create<float>(spec_, Eigen::Vector2f(8, -16)));
  Must(session.Tell(session.point(), {.learning_rate = 0.25}));
  EXPECT_EQ(session.point(), Eigen::Vector2f(6, -12));
}

TEST_F(Clients, NeverStepAnotherSessionThatTookTheId) {
  Session old = Must(client_.CreateAtZero(spec_, 2, {.id = "a"}));
  Must(client_.Delete("a"));
  Must(client_.CreateAtZero(spec_, 2, {.id = "a"}));
  EXPECT_TRUE(
      Refused(old.Tell(Eigen::Vector2d(1, 1)), StatusCode::kFailedPrecondition, "used again"));
  EXPECT_TRUE(Refused(client_.Get("bad\nid"), StatusCode::kInvalidArgument, "session_id"));
}

// The server and the CLI reach hyperparameters by these names.
TEST(Api, EveryMethodsMessageMatchesItsTable) {
  using google::protobuf::FieldDescriptor;
  const auto* kinds = v1::Method::descriptor();
  EXPECT_EQ(kinds->field_count(), core::Methods().size());
  for (const core::MethodInfo& method : core::Methods()) {
    const auto* kind = kinds->FindFieldByName(std::string(method.name));
    ASSERT_NE(kind, nullptr) << method.name;
    EXPECT_EQ(kind->message_type()->field_count(), method.hyperparameters.size()) << method.name;
    for (const core::Hyperparameter& row : method.hyperparameters) {
      const auto* field = kind->message_type()->FindFieldByName(std::string(row.name));
      ASSERT_NE(field, nullptr) << method.name << " " << row.name;
      constexpr std::array kTypes{FieldDescriptor::TYPE_DOUBLE, FieldDescriptor::TYPE_UINT32,
                                  FieldDescriptor::TYPE_BOOL};
      EXPECT_EQ(field->type(), kTypes[static_cast<size_t>(row.range.kind)]);
      EXPECT_TRUE(field->has_presence());
    }
  }
}

}  // namespace
}  // namespace gradus
