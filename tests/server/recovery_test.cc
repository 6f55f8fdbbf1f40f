#include <fstream>

#include "gradus/server/store/sqlite/backup.h"
#include "gradus/server/store/sqlite/checked_vfs.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

void Tamper(const TemporaryFolder& folder, const std::string& sql) {
  const auto database =
      Must(store::Sqlite::OpenChecked(store::DatabaseIn(folder.path()), store::SystemFiles()));
  Must(database->RunScript(sql));
  Must(database->Checkpoint(/*erase_log=*/true));
}

size_t BytesOnDisk(const TemporaryFolder& folder) {
  size_t total = 0;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path()))
    total += file.is_regular_file() ? file.file_size() : 0;
  return total;
}

// Makes the log long with updates that change nothing.
void UpdateUntilSnapshot(Service& service, const std::string& id) {
  const uint64_t before = service.SnapshotRevision(id);
  while (service.SnapshotRevision(id) == before) Must(service.Update(id, [](Settings&) {}));
}

// Commits a step as a later release might have written it: `edit` changes it after it was computed.
void CommitEdited(Service& service, const std::string& id, const core::Evaluation& evaluation,
                  const std::function<void(PendingStep&)>& edit) {
  const store::Head head = Must(service.store->ReadHead({.id = id}));
  SessionLog log;
  SessionState state = Must(log.ReadSnapshot(*service.store, head));
  Must(log.Replay(*service.store, head, state));
  PendingStep step = Must(state.PrepareStep(evaluation, {}));
  edit(step);
  Past past;
  store::Revision revision = log.Append(head.name, state, step, Now(), std::nullopt, past);
  Must(service.store->Commit({&revision, 1}));
  service.Find(id)->UnloadIfIdle();
}

TEST(Recovery, EveryMethodRestartedAfterEachStepEndsOnTheSameBits) {
  const TemporaryFolder folder;
  std::vector<std::pair<std::string, core::Spec>> sessions;
  for (const core::MethodInfo& method : core::Methods()) {
    for (const auto type : {core::DataType::kFloat64, core::DataType::kFloat32}) {
      if (method.capabilities.needs_residuals && type == core::DataType::kFloat32) continue;
      sessions.emplace_back(fmt::format("{}-{}", method.name, NameOf(type)),
                            core::Spec{.method = std::string(method.name), .data_type = type});
    }
  }
  for (const std::string method : {"lbfgs", "adam"})
    sessions.emplace_back(method + "-differences",
                          core::Spec{.method = method, .differences = true});
  for (int step = 0; step < 20; ++step) {
    Service service(folder);
    for (const auto& [id, spec] : sessions) {
      Must(service.Create(id, {spec}, 12));
      if (Must(service.Read(id)).run().progress().running()) Must(service.Advance(id));
    }
    if (step != 7) continue;
    for (const auto& [id, spec] : sessions) UpdateUntilSnapshot(service, id);
  }
  Service service(folder);
  for (const auto& [id, spec] : sessions) {
    const SessionState state = Must(service.Read(id));
    EXPECT_EQ(state.run().state(), Uninterrupted(spec, 12, 20)) << id;
    EXPECT_EQ(state.history().After(0).size(), state.run().progress().steps);
  }
}

TEST(Recovery, RetryIsRecognisedFromTheLogAndFromASnapshot) {
  const TemporaryFolder folder;
  for (const bool replayed : {false, true, true}) {
    Service service(folder);
    Must(service.Create("a", {{"gradient_descent", {{"learning_rate", 0.1}}}}, 1));
    const StepResult result = Must(service.Step("a", 1, {V({2})}));
    EXPECT_EQ(result.replayed, replayed);
    EXPECT_EQ(result.next.point[0], -0.2);
    if (replayed) UpdateUntilSnapshot(service, "a");
  }
}

TEST(Recovery, DamageIsDataLossForThatSessionAlone) {
  const std::string mine = "uid = (SELECT uid FROM session_heads WHERE name = CAST('/a' AS BLOB))";
  for (const std::string& damage :
       {"UPDATE session_records SET header = zeroblob(length(header)) WHERE kind = 0 AND " + mine,
        "UPDATE session_records SET payload = randomblob(length(payload)) WHERE kind = 0 AND " +
            mine,
        "UPDATE session_records SET payload = substr(payload, 2) WHERE revision = 2 AND " + mine,
        "DELETE FROM session_records WHERE revision = 3 AND " +
            mine,  // The last: it must not roll back.
        "UPDATE session_heads SET revision = 2 WHERE " + mine,
        "UPDATE session_heads SET snapshot_revision = 3 WHERE " + mine}) {
    const TemporaryFolder folder;
    for (const char* id : {"a", "b"}) {
      Service service(folder);
      Must(service.Create(id, {{"adam"}}));
      for (int i = 0; i < 3; ++i) Must(service.Advance(id));
    }
    Tamper(folder, damage);
    Service service(folder);
    EXPECT_TRUE(Refused(service.Read("a"), StatusCode::kDataLoss)) << damage;
    EXPECT_TRUE(Refused(service.Create("a", {{"adam"}}), StatusCode::kDataLoss));
    Must(service.Advance("b"));
    EXPECT_EQ(service.List().size(), 2);
    Must(service.Delete("a"));
    Must(service.Create("a", {{"adam"}}));
  }
}

TEST(Recovery, SegmentThatIsDamagedCutOrMissingIsDataLoss) {
  const std::vector<std::function<void(const std::filesystem::path&)>> faults{
      [](const auto& path) { std::fstream(path).seekp(1'000'000).put('x'); },
      [](const auto& path) { std::filesystem::resize_file(path, 1'000'000); },
      [](const auto& path) { std::filesystem::remove(path); }};
  for (const auto& damage : faults) {
    const TemporaryFolder folder;
    Must(Service(folder).Create("a", {{"adam"}}, 100'000));
    damage(std::filesystem::directory_iterator(folder.path() / "segments")->path());
    Service service(folder);
    EXPECT_TRUE(Refused(service.Read("a"), StatusCode::kDataLoss));
    Must(service.Delete("a"));
  }
}

TEST(Recovery, RuleWhoseReplayGivesOtherBitsIsRefused) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}, 1));
  CommitEdited(service, "a", {V({1})}, [](PendingStep& step) {
    std::get<core::RuleState>(step.change.state.method).slots.Set("s", V({0.5}));
  });
  EXPECT_TRUE(Refused(service.Read("a"), StatusCode::kFailedPrecondition, GRADUS_VERSION));
}

TEST(Recovery, SearchGoesOnFromTheQueryThatItLoggedWhateverTodaysArithmeticGives) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"lbfgs"}}, 1));
  CommitEdited(service, "a", {V({-2}), 1},
               [](PendingStep& step) { step.change.state.request().point = V({0.875}); });
  EXPECT_EQ(Asked(Must(service.Read("a")).run()).point, V({0.875}));
  Must(service.Advance("a"));
}

TEST(Recovery, SearchLogsOnlyItsNewVectors) {
  constexpr size_t kDimension = 2000;
  const TemporaryFolder folder;
  Service service(folder);
  const core::Spec spec{.method = "lbfgs", .stop = {.gradient_tolerance = 0}};
  Must(service.Create("a", {spec}, kDimension));
  const std::string uid = Must(service.Read("a")).uid();
  for (uint64_t revision = 1; revision <= 20; ++revision) {
    Must(service.Advance("a"));
    if (service.SnapshotRevision("a") == revision) continue;
    // The most is a gradient, a pair, a direction, a query, and the learned diagonal with its sums.
    EXPECT_LT(Must(service.store->Read(uid, store::RecordKind::kEntry, revision)).size,
              8.2 * kDimension * sizeof(double));
  }
  service.Find("a")->UnloadIfIdle();
  EXPECT_EQ(Must(service.Read("a")).run().state(), Uninterrupted(spec, kDimension, 20));
}

TEST(Recovery, SessionFromALaterReleaseIsAnErrorForThatSessionAlone) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}));
  store::Revision later =
      SessionLog().Start({.id = "later"}, Must(service.Read("a")), std::nullopt);
  format::proto::Summary summary = Must(ReadSummary(later.head));
  v1::Method& method = *summary.mutable_session()->mutable_spec()->mutable_method();
  method.Clear();
  v1::Method::GetReflection()->MutableUnknownFields(&method)->AddLengthDelimited(999, "");
  later.head.uid = "later";
  later.head.summary = summary.SerializeAsString();
  Must(service.store->Commit({&later, 1}));

  const std::vector<v1::Session> listed = service.List();
  ASSERT_EQ(listed.size(), 2);
  EXPECT_TRUE(listed[0].spec().method().has_adam());
  EXPECT_THAT(listed[1].progress().stop_reason(), ::testing::HasSubstr("later release"));
  EXPECT_TRUE(Refused(service.Read("later"), StatusCode::kFailedPrecondition, "number 999"));
  Must(service.Delete("later"));
}

TEST(Log, IsBoundedInEntriesAsWellAsInBytes) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{.method = "adagrad", .row_size = 1}}, 100'000));
  const auto session = service.Find("a");
  for (uint64_t step = 1; step <= 10'000;) {
    std::vector<Batch::Item> items;
    items.reserve(2000);
    for (int i = 0; i < 2000; ++i)
      items.push_back({&*session, "", {step++, {.gradient = V({1}), .rows = core::Rows{7}}}});
    EXPECT_EQ(service.SnapshotRevision("a"), 0);
    Must(service.Await(Batch::Run(items)).back());
  }
  EXPECT_EQ(service.SnapshotRevision("a"), 10'000);
}

TEST(Backup, HasTheSegmentsOfASessionThatIsStepping) {
  constexpr size_t kDimension = 10'000;
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}, kDimension));
  const std::jthread stepper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) Must(service.Advance("a"));
  });
  for (uint64_t steps = 0; steps < 40;) {
    const TemporaryFolder copy;
    Must(store::BackUpSqlite(folder.path(), copy.path()));
    const core::Run run = Must(Service(copy).Read("a")).run();
    steps = run.progress().steps;
    ASSERT_EQ(run.state(), Uninterrupted({"adam"}, kDimension, steps));
  }
}

// The indexes of expiries and of segments hold random bytes, which may look like the name of a
// session.
TEST(Backup, HasNoSessionsButThoseOfTheStore) {
  const TemporaryFolder folder;
  const TemporaryFolder copy;
  Service service(folder);
  for (int i = 0; i < 300; ++i)
    Must(service.Create(std::to_string(i), {{"adam"}, {.ttl = std::chrono::hours(1 + i)}}));
  Must(store::BackUpSqlite(folder.path(), copy.path()));
  EXPECT_EQ(Must(Service(copy).store->ListAll("", 1000)).size(), 300);
}

TEST(DataFolder, IsRefusedWhileInUseOrIfNewer) {
  const TemporaryFolder folder;
  {
    const Service first(folder);
    EXPECT_TRUE(Refused(store::OpenSqlite(folder.path()), StatusCode::kFailedPrecondition,
                        "another gradus-server"));
  }
  Tamper(folder, "PRAGMA user_version = 99");
  EXPECT_TRUE(
      Refused(store::OpenSqlite(folder.path()), StatusCode::kFailedPrecondition, "newer release"));
}

TEST(DataFolder, SparesOfManySizesDoNotPileUp) {
  constexpr size_t kRows = 100'000;
  constexpr size_t kSnapshot = kRows * sizeof(double);
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{.method = "gradient_descent", .row_size = 1000}}, kRows));
  for (uint64_t step = 1; step <= 150; ++step) {
    const core::Rows rows(10 + step * 37 % 80, 0);
    Must(service.Step("a", step,
                      {.gradient = V(std::vector<double>(1000 * rows.size())), .rows = rows}));
    size_t bytes = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder.path() / "segments"))
      bytes += file.file_size();
    ASSERT_LT(bytes, 7 * kSnapshot) << step;
  }
}

TEST(DataFolder, GrowsWithTheStateAndNotTheStepsAndShrinksOnDelete) {
  constexpr size_t kDimension = 200'000;
  constexpr size_t kState = 3 * kDimension * sizeof(double);
  constexpr size_t kWriteAheadLog = 8 << 20;
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}, kDimension));
  for (int i = 0; i < 45; ++i) Must(service.Advance("a"));  // 15 times the state, in gradients.
  EXPECT_LT(BytesOnDisk(folder), 6 * kState + kWriteAheadLog);
  Must(service.Delete("a"));
  EXPECT_LT(BytesOnDisk(folder), store::kLogReserveBytes + (256 << 10));
}

}  // namespace
}  // namespace gradus::session
