// What every Store must do. Another kind joins by adding its opener to the list.

#include <atomic>
#include <thread>

#include "gradus/server/store/sqlite_store.h"
#include "gradus/tests/support/checks.h"

namespace gradus::store {
namespace {

using Opener = std::unique_ptr<Store> (*)(const std::filesystem::path&);

class EveryStore : public ::testing::TestWithParam<Opener> {
 protected:
  void Reopen() {
    store_.reset();
    store_ = GetParam()(folder_.path());
  }

  static Head At(const std::string& id, uint64_t revision) {
    return {.id = id, .uid = "uid-" + id, .revision = revision, .summary = "summary"};
  }

  static core::Record Holding(double value, size_t size = 1) {
    return core::Record()(core::Vector::Filled(core::DataType::kFloat64, size, value));
  }

  absl::StatusOr<core::Vector> Held(const std::string& id, RecordKind kind, uint64_t revision) {
    core::Vector vector;
    GRADUS_RETURN_IF_ERROR(
        core::Reader(store_->Read("uid-" + id, kind, revision))(vector).Finish());
    return vector;
  }

  TemporaryFolder folder_;
  std::unique_ptr<Store> store_ = GetParam()(folder_.path());
};
INSTANTIATE_TEST_SUITE_P(Sqlite, EveryStore,
                         ::testing::Values(+[](const std::filesystem::path& folder) {
                           return Must(OpenSqliteStore(folder));
                         }));

TEST_P(EveryStore, RecordsOfAnySizeComeBackAfterReopening) {
  Must(store_->Create(At("a", 0), Holding(1, 400'000)));
  Must(store_->Append(At("a", 1), Holding(2)));
  Reopen();
  Must(store_->Tidy());
  EXPECT_EQ(Must(store_->ReadHead("a")).revision, 1);
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 0)), V(std::vector<double>(400'000, 1)));
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 1)), V({2}));
}

TEST_P(EveryStore, TakenIdIsRefused) {
  Must(store_->Create(At("a", 0), Holding(1)));
  EXPECT_TRUE(
      Refused(store_->Create({.id = "a", .uid = "other"}, Holding(2)), StatusCode::kAlreadyExists));
  EXPECT_EQ(Must(store_->ReadHead("a")).uid, "uid-a");
}

TEST_P(EveryStore, HeadMovesOnlyByOneAndOnlyForItsUid) {
  Must(store_->Create(At("a", 0), Holding(1)));
  EXPECT_EQ(core::ReasonName(store_->Append(At("a", 2), Holding(2))), "HEAD_MOVED");
  EXPECT_EQ(
      core::ReasonName(store_->Append({.id = "a", .uid = "other", .revision = 1}, Holding(2))),
      "HEAD_MOVED");
  EXPECT_EQ(core::ReasonName(store_->Compact(At("a", 1), Holding(2))), "HEAD_MOVED");
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 0)), V({1}));
}

TEST_P(EveryStore, RacersForOneRevisionHaveOneWinner) {
  Must(store_->Create(At("a", 0), Holding(0)));
  for (uint64_t revision = 1; revision <= 20; ++revision) {
    std::atomic<int> winners = 0;
    std::atomic<int> winner = -1;
    {
      std::vector<std::jthread> racers(6);
      for (int i = 0; i < 6; ++i) {
        racers[i] = std::jthread([&, i] {
          if (!store_->Append(At("a", revision), Holding(i)).ok()) return;
          ++winners;
          winner = i;
        });
      }
    }
    EXPECT_EQ(winners, 1);
    EXPECT_EQ(Must(Held("a", RecordKind::kEntry, revision))[0], winner);
  }
}

TEST_P(EveryStore, SnapshotReplacesTheLog) {
  Must(store_->Create(At("a", 0), Holding(1)));
  Must(store_->Append(At("a", 1), Holding(2)));
  Must(store_->Compact(At("a", 1), Holding(3)));
  EXPECT_EQ(Must(store_->ReadHead("a")).snapshot_revision, 1);
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 1)), V({3}));
  EXPECT_TRUE(Refused(Held("a", RecordKind::kEntry, 1), StatusCode::kDataLoss, "missing"));
}

TEST_P(EveryStore, DeleteHonoursTheUid) {
  Must(store_->Create(At("a", 0), Holding(1)));
  EXPECT_TRUE(Refused(store_->Delete("a", "other"), StatusCode::kNotFound));
  Must(store_->Delete("a", ""));
  EXPECT_TRUE(Refused(store_->ReadHead("a"), StatusCode::kNotFound));
  EXPECT_FALSE(Held("a", RecordKind::kSnapshot, 0).ok());
}

TEST_P(EveryStore, ListsInOrderOfIdAndFindsTheExpired) {
  for (const char* id : {"c", "a", "d", "b"}) Must(store_->Create(At(id, 0), Holding(1)));
  const auto page = Must(store_->List("a", 2));
  ASSERT_EQ(page.size(), 2);
  EXPECT_EQ(page[0].id + page[1].id, "bc");
  Must(store_->SetExpiry("uid-b", 100));
  Must(store_->SetExpiry("uid-c", 300));
  EXPECT_EQ(Must(store_->Expired(200)), std::vector<std::string>{"b"});
}

}  // namespace
}  // namespace gradus::store
