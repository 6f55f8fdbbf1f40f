#include <future>
#include <thread>

#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

class Sessions : public ::testing::Test {
 protected:
  TemporaryFolder folder_;
  Service service_{folder_, {.max_dimension = 100'000, .memory_bytes = 2'000'000}};
};

TEST_F(Sessions, OnlyTheLast64StepsCanBeRetried) {
  Must(service_.Create("a", {{"adam"}, {.ephemeral = true}}, 1));
  const auto gradient = [](uint64_t step) {
    return core::Evaluation{V({static_cast<double>(step)})};
  };
  for (uint64_t step = 1; step <= 70; ++step) Must(service_.Step("a", step, gradient(step)));
  for (uint64_t step = 7; step <= 70; ++step) {
    const StepResult result = Must(service_.Step("a", step, gradient(step)));
    EXPECT_TRUE(result.replayed);
    EXPECT_EQ(result.progress.steps, 70);
  }
  for (const auto& [step, inputs] : {std::pair(6, 6), std::pair(70, 69), std::pair(72, 72)}) {
    const auto refusal = service_.Step("a", step, gradient(inputs));
    EXPECT_TRUE(Refused(refusal, StatusCode::kAborted, "expects step 71"));
    EXPECT_EQ(ExpectedStep(refusal.status()), 71);
  }
  EXPECT_TRUE(
      Refused(service_.Step("a", 70, {.gradient = V({70}), .value = 1}), StatusCode::kAborted));
}

TEST_F(Sessions, ManyThreadsSendingTheSameStepsApplyEachOnce) {
  Must(service_.Create("a", {{"gradient_descent", {{"learning_rate", 1}}}}, 1));
  std::atomic<int> applied = 0;
  {
    std::vector<std::jthread> senders(8);
    for (auto& sender : senders) {
      sender = std::jthread([&] {
        for (uint64_t step = 1; step <= 50; ++step)
          applied += Must(service_.Step("a", step, {V({1})})).replayed ? 0 : 1;
      });
    }
  }
  EXPECT_EQ(applied, 50);
  EXPECT_EQ(Must(service_.Read("a")).run().Solution()[0], -50);
}

TEST_F(Sessions, BusySessionHoldsUpNoOther) {
  Must(service_.Create("busy", {{"adam"}}));
  const auto busy = service_.Find("busy");
  const Session::View holding_the_turn = Must(async::Wait(busy->Read("")));
  EXPECT_TRUE(service_.Create("other", {{"adam"}}).ok());
  EXPECT_TRUE(service_.Advance("other").ok());
  EXPECT_EQ(service_.List().size(), 2);
}

TEST_F(Sessions, CommandsRunInTheOrderInWhichTheyCame) {
  Must(service_.Create("a", {{"gradient_descent", {{"learning_rate", 1}}}}, 1));
  const auto session = service_.Find("a");
  std::vector<std::future<absl::StatusOr<StepResult>>> results;
  {
    // A step that came before its predecessor would be refused. None of them has a thread while it
    // waits.
    const Session::View holding_the_turn = Must(async::Wait(session->Read("")));
    for (uint64_t step = 1; step <= 300; ++step) {
      std::promise<absl::StatusOr<StepResult>> promise;
      results.push_back(promise.get_future());
      async::Fulfil(session->Step("", {step, {V({1})}}), std::move(promise)).Start();
    }
  }
  for (auto& result : results) EXPECT_TRUE(result.get().ok());
  EXPECT_EQ(Must(service_.Read("a")).run().Solution()[0], -300);
}

TEST_F(Sessions, WorkerWhoWaitsForItsRoundKeepsTheSessionFromExpiring) {
  const Policy policy{.ttl = std::chrono::milliseconds(400), .workers = Workers{.count = 2}};
  Must(service_.Create("a", {{"gradient_descent", {{"learning_rate", 1}}}, policy}, 1));
  const auto session = service_.Find("a");
  const auto contribute = [&](uint32_t worker, double gradient) {
    return async::Wait(session->Step("", {1, {V({gradient})}, worker}));
  };
  auto first = std::async(std::launch::async, contribute, 0, 1);
  for (int i = 0; i < 12; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    Must(service_.table.Tidy());
  }
  EXPECT_EQ(Must(contribute(1, 3)).next.point[0], -2);
  Must(first.get());
}

TEST_F(Sessions, DurableOnesLeaveMemoryWhenItIsShortAndEphemeralOnesStay) {
  Must(service_.Create("ephemeral", {{"adam"}, {.ephemeral = true}},
                       10'000));  // Each needs 0.56 MB.
  for (int round = 0; round < 3; ++round) {
    for (const char* id : {"a", "b", "c", "d", "e", "ephemeral"}) {
      if (round == 0 && id[1] == '\0') Must(service_.Create(id, {{"adam"}}, 10'000));
      Must(service_.Advance(id));
      EXPECT_LE(service_.table.memory().used(), 2'000'000);
    }
  }
  for (const char* id : {"a", "e", "ephemeral"}) {
    EXPECT_EQ(Must(service_.Read(id)).run().state(), Uninterrupted({"adam"}, 10'000, 3));
  }
}

TEST(Eviction, RefusesNoOneWhileAnIdleSessionCanLeave) {
  // Eleven sessions fit, and at most four are busy.
  const TemporaryFolder folder;
  Service service(folder, {.memory_bytes = 700'000});
  for (int i = 0; i < 40; ++i) Must(service.Create(std::to_string(i), {{"adam"}}, 1000));
  std::vector<std::jthread> clients(4);
  for (int client = 0; client < 4; ++client) {
    clients[client] = std::jthread([&, client] {
      for (int i = 0; i < 500; ++i)
        ASSERT_EQ(service.Read(std::to_string(10 * client + i % 10)).status(), absl::OkStatus());
    });
  }
}

TEST_F(Sessions, LimitsRefuseByNameAndHoldNothing) {
  EXPECT_TRUE(Refused(service_.Create("a", {{"adam"}}, 100'001), StatusCode::kResourceExhausted,
                      "--max-dimension"));
  EXPECT_TRUE(Refused(service_.Create("a", {{"adam"}}, 100'000), StatusCode::kResourceExhausted,
                      "--memory"));
  EXPECT_FALSE(service_.Create("a", {{.method = "adam", .bounds = {V({1})}}}, 1000).ok());
  EXPECT_EQ(service_.table.memory().used(), 0);
}

TEST_F(Sessions, ExpireOnlyOnceUnusedForTheirTtl) {
  constexpr Timestamp kHour = 3'600'000'000;
  for (const bool ephemeral : {false, true}) {
    Must(service_.Create("a", {{"adam"}, {.ephemeral = ephemeral, .ttl = std::chrono::hours(1)}}));
    const auto session = service_.Find("a");
    const auto delete_if_expired = [&](Timestamp now) {
      service_.Await(session->DeleteIfExpired(now)).IgnoreError();
    };
    session->UnloadIfIdle();
    delete_if_expired(Now() + kHour - 60'000'000);
    Must(service_.Read("a"));
    delete_if_expired(Now() + 2 * kHour);
    EXPECT_TRUE(Refused(service_.Read("a"), StatusCode::kNotFound));

    Must(service_.Create("a", {{"adam"}, {.ephemeral = ephemeral}}));
    delete_if_expired(INT64_MAX);
    Must(service_.Delete("a"));
  }
}

TEST(History, ThinsEvenlyAndKeepsTheFirstAndTheNewest) {
  History history;
  for (uint64_t step = 1; step <= 100'000; ++step) {
    history.Reserve();
    history.Add({.steps = step});
  }
  const auto entries = history.After(0);
  EXPECT_LE(entries.size(), History::kMostEntries);
  EXPECT_EQ(entries.front().steps, 1);
  EXPECT_EQ(history.After(100'000 - History::kNewestKept).size(), History::kNewestKept);
  for (size_t i = 1; i < entries.size(); ++i)
    EXPECT_LE(entries[i].steps - entries[i - 1].steps, 100'000 / 200);
}

}  // namespace
}  // namespace gradus::session
