#include "gradus/server/session/log_entry.h"
#include "gradus/server/store/sqlite/connection.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

void Tamper(const TemporaryFolder& folder, const std::string& sql) {
  Must(Must(store::Sqlite::Open(folder.path() / "gradus.db", false))->RunScript(sql));
}

size_t BytesOnDisk(const TemporaryFolder& folder) {
  size_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder.path()))
    total += file.file_size();
  return total;
}

TEST(Recovery, EveryMethodRestartedAfterEachStepEndsOnTheSameBits) {
  const TemporaryFolder folder;
  std::vector<std::pair<std::string, core::Spec>> sessions;
  for (const core::MethodInfo& method : core::Methods()) {
    for (const auto type : {core::DataType::kFloat64, core::DataType::kFloat32}) {
      sessions.emplace_back(fmt::format("{}-{}", method.name, NameOf(type)),
                            core::Spec{.method = std::string(method.name), .data_type = type});
    }
  }
  for (int step = 0; step < 20; ++step) {
    Service service(folder);
    for (const auto& [id, spec] : sessions) {
      Must(service.Create(id, {spec}, 12));
      if (Must(service.Read(id)).run().progress().running()) Must(service.Advance(id));
    }
    if (step == 7) service.table.SnapshotAll();
  }
  Service service(folder);
  for (const auto& [id, spec] : sessions) {
    const Ledger ledger = Must(service.Read(id));
    EXPECT_EQ(ledger.run().state(), Uninterrupted(spec, 12, 20)) << id;
    EXPECT_EQ(ledger.history().After(0).size(), ledger.run().progress().steps);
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
    if (replayed) service.table.SnapshotAll();
  }
}

TEST(Recovery, DamageIsDataLossForThatSessionAlone) {
  const std::string mine = "uid = (SELECT uid FROM heads WHERE name = CAST('/a' AS BLOB))";
  for (const std::string& damage :
       {"UPDATE records SET data = zeroblob(length(data)) WHERE kind = 0 AND " + mine,
        "UPDATE records SET data = substr(data, 2) WHERE revision = 2 AND " + mine,
        "DELETE FROM records WHERE revision = 3 AND " + mine,  // The last: it must not roll back.
        "UPDATE heads SET revision = 2 WHERE " + mine,
        "UPDATE heads SET snapshot_revision = 3 WHERE " + mine}) {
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
    EXPECT_EQ(Must(service.table.List({}, 10)).sessions.size(), 2);
    Must(service.Find("a")->Delete(""));
    Must(service.Create("a", {{"adam"}}));
  }
}

TEST(Recovery, DamagedPieceOfALargeRecordIsDataLoss) {
  const TemporaryFolder folder;
  Must(Service(folder).Create("a", {{"adam"}}, 100'000));
  Tamper(folder, "UPDATE pieces SET data = randomblob(length(data)) WHERE place = 1");
  EXPECT_TRUE(Refused(Service(folder).Read("a"), StatusCode::kDataLoss,
                      "snapshot at revision 0 is damaged"));
}

TEST(Recovery, ReplayThatGivesOtherBitsNamesTheReleaseNeeded) {
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}, 1));
  Ledger ledger = Must(service.Read("a"));
  PendingStep step = Must(ledger.PrepareStep({V({1})}, {}));
  std::string other_numerics = WriteEntry(ledger, step, 0).ToString();
  ++other_numerics[0];
  step.change.vectors.Set("s", V({0.5}));
  for (const std::string& entry : {other_numerics, WriteEntry(ledger, step, 0).ToString()}) {
    core::Reader reader(entry);
    EXPECT_TRUE(
        Refused(ReplayEntry(reader, ledger), StatusCode::kFailedPrecondition, GRADUS_VERSION));
  }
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

TEST(DataFolder, GrowsWithTheStateAndNotTheStepsAndShrinksOnDelete) {
  constexpr size_t kDimension = 200'000;
  constexpr size_t kState = 3 * kDimension * sizeof(double);
  constexpr size_t kWriteAheadLog = 8 << 20;
  const TemporaryFolder folder;
  Service service(folder);
  Must(service.Create("a", {{"adam"}}, kDimension));
  for (int i = 0; i < 45; ++i) Must(service.Advance("a"));  // 15 times the state, in gradients.
  EXPECT_LT(BytesOnDisk(folder), 6 * kState + kWriteAheadLog);
  Must(service.Find("a")->Delete(""));
  EXPECT_LT(BytesOnDisk(folder), 256 << 10);
}

}  // namespace
}  // namespace gradus::session
