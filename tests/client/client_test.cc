#include "gradus/client/client.h"

#include <thread>

#include "gradus/server/rpc/listener.h"
#include "gradus/server/rpc/server.h"
#include "gradus/server/rpc/service.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/support/checks.h"

namespace gradus {
namespace {

class Clients : public ::testing::Test {
 protected:
  Clients() { spec_.mutable_method()->mutable_gradient_descent()->set_learning_rate(0.5); }

  struct Listening {
    std::unique_ptr<rpc::Server> server;
    std::unique_ptr<rpc::Listener> listener;
  };

  std::unique_ptr<Listening> Listen() {
    auto made = std::make_unique<Listening>(
        Listening{Must(rpc::Server::Start({.max_message_bytes = 4 << 20, .buffer_bytes = 1 << 30},
                                          std::bind_front(&rpc::Service::Serve, &service_))),
                  Must(rpc::Listener::Bind(address_, /*public_allowed=*/false))});
    Must(made->listener->Start(0, std::bind_front(&rpc::Server::Adopt, made->server.get())));
    return made;
  }

  TemporaryFolder folder_;
  const std::string address_ = "unix:" + (folder_.path() / "socket").string();
  rpc::Metrics metrics_;
  std::unique_ptr<store::Store> store_ = Must(store::OpenSqlite(folder_.path()));
  session::SessionTable table_{*store_, {}};
  rpc::Service service_{table_, metrics_, std::nullopt};
  std::unique_ptr<Listening> server_ = Listen();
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

TEST_F(Clients, ResizeThePointForEachChoiceOfRows) {
  constexpr Eigen::Index kRowSize = 200'000;  // Each reply then comes in several chunks.
  spec_.set_row_size(kRowSize);
  const Eigen::VectorXd start = Eigen::VectorXd::LinSpaced(3 * kRowSize, 1, 2);
  Session session = Must(client_.Create(spec_, start));
  const Eigen::VectorXd zeros = Eigen::VectorXd::Zero(kRowSize);
  Must(session.Tell(zeros, {.rows = Rows{2}}));
  ASSERT_EQ(session.point().size(), kRowSize);
  EXPECT_EQ(session.point(), start.tail(kRowSize));
  Must(session.Tell(zeros, {.rows = Rows{2}, .next_rows = Rows{}}));
  EXPECT_EQ(session.point().size(), 0);
  Must(session.Refresh());
  ASSERT_EQ(session.point().size(), start.size());
  EXPECT_EQ(session.point(), start);
}

TEST_F(Clients, UpdateAndForkWithBoundsLargerThanAMessage) {
  constexpr int kSize = 600'000;
  const Session session = Must(client_.CreateAtZero(spec_, kSize));
  v1::UpdateSessionRequest update;
  update.set_session_id(session.id());
  std::fill_n(RepeatedFieldBackInserter(
                  update.mutable_spec()->mutable_bounds()->mutable_lower()->mutable_values()),
              kSize, -2);
  Must(client_.Update(update));
  v1::ForkSessionRequest fork;
  fork.set_session_id(session.id());
  std::fill_n(RepeatedFieldBackInserter(
                  fork.mutable_spec()->mutable_bounds()->mutable_upper()->mutable_values()),
              kSize, 3);
  const Session copy = Must(client_.Open(Must(client_.Fork(fork)).id()));
  EXPECT_EQ(Must(copy.Read(v1::POINT_KIND_LOWER_BOUND)), Eigen::VectorXd::Constant(kSize, -2));
  EXPECT_EQ(Must(copy.Read(v1::POINT_KIND_UPPER_BOUND)), Eigen::VectorXd::Constant(kSize, 3));

  update.mutable_spec()->mutable_bounds()->mutable_lower()->Clear();
  Must(client_.Update(update));
  EXPECT_EQ(Must(session.Read(v1::POINT_KIND_LOWER_BOUND)).size(), 0);
}

TEST_F(Clients, AreToldWhenFloat16CannotHoldThePoint) {
  using Half = Eigen::half;
  const Eigen::VectorX<Half> start = Eigen::VectorX<Half>::Constant(1, Half(60'000));
  auto session = Must(client_.Create<Half>(spec_, start));
  EXPECT_TRUE(Refused(session.Tell(-start), StatusCode::kOutOfRange, "the step was applied"));
  EXPECT_TRUE(Refused(session.Solution(), StatusCode::kOutOfRange, "too large"));
  EXPECT_EQ(Must(session.Solution<double>())[0], 90'000);
}

TEST_F(Clients, AsynchronousWorkerEndsWhenAnotherHasTakenTheLastStep) {
  spec_.mutable_stop()->set_max_steps(1);
  spec_.mutable_workers()->set_count(2);
  spec_.mutable_workers()->mutable_asynchronous();
  Session first = Must(client_.CreateAtZero(spec_, 1));
  Session second = Must(client_.Open(first.id()));
  Must(first.JoinAs(0));
  Must(second.JoinAs(1));
  for (Session* worker : {&first, &second}) {
    Must(worker->Tell(Eigen::VectorXd::Ones(1)));
    EXPECT_FALSE(worker->running());
  }
  EXPECT_EQ(Must(second.Solution())[0], -0.5);
}

TEST_F(Clients, IdleSessionsLeaveRoomForOthers) {
  std::vector<Session> idle;
  for (int i = 0; i < 5; ++i) {
    Session& session = idle.emplace_back(Must(client_.Create(spec_, Eigen::Vector2d(8, -16))));
    Must(session.Tell(session.point()));
  }
  for (int i = 0; i < 1000 && service_.open_calls() > 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(service_.open_calls(), 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  server_->server->CutOverdueCalls();
  for (Session& session : idle) {
    Must(session.Tell(session.point()));
    EXPECT_EQ(session.point(), Eigen::Vector2d(2, -4));
  }
}

TEST_F(Clients, CheckHealth) {
  EXPECT_TRUE(client_.CheckHealth().ok());
  const Client nowhere({.address = address_ + "-absent", .connect_timeout = {}});
  EXPECT_TRUE(Refused(nowhere.CheckHealth(), StatusCode::kUnavailable));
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

TEST_F(Clients, StepInBatchesWhereEachFailsAlone) {
  Session good = Must(client_.Create(spec_, Eigen::Vector2d(8, -16)));
  Session bad = Must(client_.CreateAtZero(spec_, 3));
  const std::vector gradient{2.0, 2.0};
  const auto statuses =
      Must(Session::TellAll(std::vector<Session::Answer>{{&bad, gradient}, {&good, gradient}}));
  EXPECT_EQ(ReasonOf(statuses[0]), "WRONG_LENGTH");
  EXPECT_TRUE(statuses[1].ok());
  EXPECT_EQ(good.point(), Eigen::Vector2d(7, -17));
  EXPECT_EQ(bad.step(), 1);
}

TEST_F(Clients, NumberAnAsynchronousWorkersStepsOnRows) {
  spec_.set_row_size(2);
  spec_.mutable_workers()->set_count(2);
  spec_.mutable_workers()->mutable_asynchronous();
  Must(client_.CreateAtZero(spec_, 6, {.id = "table"}));
  for (const double expected : {-1, -2}) {  // A worker that restarts carries on from its sequence.
    Session worker = Must(client_.Open("table"));
    Must(worker.JoinAs(1));
    for (int i = 0; i < 2; ++i)
      Must(worker.Tell(Eigen::Vector2d(1, 1), {.rows = Rows{2}, .next_rows = Rows{2, 0}}));
    EXPECT_EQ(worker.point(), Eigen::Vector4d(expected, expected, 0, 0));
  }
}

TEST_F(Clients, NeverSendATokenOffTheMachineInTheClear) {
  // The refusal comes before any connection, and the name is reserved never to resolve.
  EXPECT_TRUE(Refused(Client({.address = "gradus.invalid:1", .token = "secret"}).List(),
                      StatusCode::kInvalidArgument, "unencrypted"));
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
