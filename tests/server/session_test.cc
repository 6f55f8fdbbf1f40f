#include <latch>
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
    EXPECT_EQ(result.next.step, 71);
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
  std::latch entered(1);
  std::latch released(1);
  const std::jthread holder([&] {
    Must(service_.Find("busy")->View("", [&](const Ledger&) {
      entered.count_down();
      released.wait();
      return true;
    }));
  });
  entered.wait();
  EXPECT_TRUE(service_.Create("other", {{"adam"}}).ok());
  EXPECT_TRUE(service_.Advance("other").ok());
  EXPECT_TRUE(service_.table.List({}, 10).ok());
  released.count_down();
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

TEST_F(Sessions, LimitsRefuseByNameAndHoldNothing) {
  EXPECT_TRUE(Refused(service_.Create("a", {{"adam"}}, 100'001), StatusCode::kResourceExhausted,
                      "--max-dimension"));
  EXPECT_TRUE(Refused(service_.Create("a", {{"adam"}}, 100'000), StatusCode::kResourceExhausted,
                      "--memory"));
  EXPECT_FALSE(service_.Create("a", {{.method = "adam", .bounds = {V({1})}}}, 1000).ok());
  EXPECT_EQ(service_.table.memory().used(), 0);
}

TEST_F(Sessions, ExpireOnlyOnceUnusedForTheirTtl) {
  constexpr Micros kHour = 3'600'000'000;
  for (const bool ephemeral : {false, true}) {
    Must(service_.Create("a", {{"adam"}, {.ephemeral = ephemeral, .ttl = kHour}}));
    const auto session = service_.Find("a");
    session->UnloadIfIdle();
    session->DeleteIfExpired(Now() + kHour - 60'000'000);
    Must(service_.Read("a"));
    session->DeleteIfExpired(Now() + 2 * kHour);
    EXPECT_TRUE(Refused(service_.Read("a"), StatusCode::kNotFound));

    Must(service_.Create("a", {{"adam"}, {.ephemeral = ephemeral}}));
    session->DeleteIfExpired(INT64_MAX);
    Must(session->Delete(""));
  }
}

TEST(History, ThinsEvenlyAndKeepsTheFirstAndTheNewest) {
  History history;
  for (uint64_t step = 1; step <= 100'000; ++step) history.Add({.steps = step});
  const auto entries = history.After(0);
  EXPECT_LE(entries.size(), History::kMostEntries);
  EXPECT_EQ(entries.front().steps, 1);
  EXPECT_EQ(history.After(100'000 - History::kNewestKept).size(), History::kNewestKept);
  for (size_t i = 1; i < entries.size(); ++i)
    EXPECT_LE(entries[i].steps - entries[i - 1].steps, 100'000 / 200);
}

}  // namespace
}  // namespace gradus::session
