// The commit path is all or nothing, whatever fails on the way and however steps are batched.

#include <atomic>
#include <cstdlib>
#include <new>

#include "gradus/tests/server/faulty_disk.h"
#include "gradus/tests/server/service.h"

void* operator new(size_t size) {
  if (gradus::testing::SafeAllocations::depth == 0 &&
      gradus::testing::allocations_before_failure.fetch_sub(1, std::memory_order_relaxed) == 0)
    throw std::bad_alloc();
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

// Protobuf leaks a new element of a repeated field if the field then fails to grow.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:CreateMaybeMessage"; }

namespace gradus::session {
namespace {

const core::Spec& Table() {
  static const core::Spec kSpec{
      .method = "gradient_descent", .hyperparameters = {{"learning_rate", 1}}, .row_size = 1};
  return kSpec;
}

core::Evaluation RaiseRow(uint64_t row) { return {.gradient = V({-1}), .rows = core::Rows{row}}; }

class FailedAllocation : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Ephemeral, FailedAllocation, ::testing::Bool());

TEST_P(FailedAllocation, InASparseStepLeavesAllOfItOrNothing) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {Table(), {.ephemeral = GetParam()}}, 3));
  const auto session = service.Find("a");
  int refused = 0;
  bool reached = true;
  for (uint64_t step = 1; reached; ++step) {
    // A reader that holds the table makes the step copy it.
    const SessionState held = Must(service.Read("a"));
    auto task = session->Step("", {step, RaiseRow(1)});
    testing::allocations_before_failure = static_cast<int64_t>(step) - 1;
    try {
      service.Await(std::move(task)).IgnoreError();
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      // The gate turns this into a refusal.
    }
    reached = testing::allocations_before_failure.exchange(-1) < 0;

    // Each step raises the row by 1, so the row counts the steps that were applied to it.
    const SessionState after = Must(service.Read("a"));
    const uint64_t steps = after.run().progress().steps;
    ASSERT_THAT(steps, ::testing::AnyOf(step - 1, step));
    ASSERT_EQ(after.run().Solution(), V({0, static_cast<double>(steps), 0}));
    ASSERT_EQ(after.revision(), steps);
    ASSERT_EQ(after.history().After(0).size(), steps);
    ASSERT_EQ(held.run().Solution()[1], step - 1);
    ASSERT_EQ(Must(service.Step("a", step, RaiseRow(1))).replayed, steps == step);
    refused += steps < step ? 1 : 0;
  }
  EXPECT_GT(refused, 10);
  const std::string in_memory = Saved(Must(service.Read("a")));
  session->UnloadIfIdle();
  EXPECT_EQ(Saved(Must(service.Read("a"))), in_memory);
}

class Batches : public ::testing::Test {
 protected:
  Batch::Results RunBatch(const std::vector<std::pair<std::string, Contribution>>& steps) {
    std::vector<SessionTable::Handle> handles;
    std::vector<Batch::Item> items;
    items.reserve(steps.size());
    for (const auto& [id, contribution] : steps)
      items.push_back({&*handles.emplace_back(service_.Find(id)), "", contribution});
    return service_.Await(Batch::Run(items));
  }

  core::Vector Solution(const std::string& id) { return Must(service_.Read(id)).run().Solution(); }

  TemporaryFolder folder_;
  testing::FaultyDisk disk_;
  Service service_{folder_, {}, disk_};
};

TEST_F(Batches, EachStepOfARepeatedSessionSeesTheOneBefore) {
  // The larger table is too costly to copy, so its steps are committed one by one.
  for (const size_t rows : {3, 300'000}) {
    const std::string id = std::to_string(rows);
    Must(service_.Create(id, {Table()}, rows));
    const Batch::Results results = RunBatch({{id, {1, RaiseRow(1)}},
                                             {id, {1, RaiseRow(1)}},
                                             {id, {3, RaiseRow(1)}},
                                             {id, {2, RaiseRow(1)}},
                                             {id, {3, RaiseRow(2)}},
                                             {id, {9, RaiseRow(2)}}});
    const auto reply = [&](size_t i) { return Must(results[i]).next.point[0]; };
    EXPECT_EQ(std::vector({reply(0), reply(1), reply(3), reply(4)}),
              std::vector({1.0, 1.0, 2.0, 1.0}));
    EXPECT_TRUE(Must(results[1]).replayed);
    EXPECT_TRUE(Refused(results[2], StatusCode::kAborted, "expects step 2"));
    EXPECT_TRUE(Refused(results[5], StatusCode::kAborted, "expects step 4"));
    service_.Find(id)->UnloadIfIdle();
    EXPECT_EQ(Solution(id).Slice(0, 3), V({0, 2, 1}));
  }
}

TEST_F(Batches, FailedCommitChangesNoDurableSession) {
  for (const char* id : {"a", "b"}) Must(service_.Create(id, {Table()}));
  Must(service_.Create("ephemeral", {Table(), {.ephemeral = true}}));
  disk_.PowerOff();
  const Batch::Results results = RunBatch({{"a", {1, RaiseRow(0)}},
                                           {"ephemeral", {1, RaiseRow(0)}},
                                           {"a", {2, RaiseRow(0)}},
                                           {"b", {1, RaiseRow(0)}},
                                           {"a", {1, RaiseRow(0)}}});
  disk_.Mend();
  for (const size_t i : {0, 2, 3, 4})
    EXPECT_TRUE(Refused(results[i], StatusCode::kUnavailable)) << i;
  EXPECT_TRUE(results[1].ok());
  EXPECT_EQ(Solution("a"), V({0, 0, 0}));
  EXPECT_EQ(Solution("b"), V({0, 0, 0}));
  EXPECT_EQ(Solution("ephemeral"), V({1, 0, 0}));
}

}  // namespace
}  // namespace gradus::session
