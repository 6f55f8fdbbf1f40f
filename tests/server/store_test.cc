// What the store must do on every database. tests/e2e/test_postgres.py starts PostgreSQL and runs
// this program again with GRADUS_TEST_POSTGRES set.

#include "gradus/server/store/store.h"

#include <atomic>
#include <thread>

#include "gradus/server/store/postgres/database.h"
#include "gradus/server/store/sqlite/database.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/support/checks.h"

namespace gradus::store {
namespace {

class EveryStore : public ::testing::Test {
 protected:
  EveryStore() {
    if (postgres_ != nullptr)
      Must(Must(Postgres::Connect(postgres_))->RunScript("DROP SCHEMA IF EXISTS gradus CASCADE"));
    Reopen();
  }

  void Reopen() {
    store_.reset();
    store_ = Must(postgres_ != nullptr ? OpenPostgres(postgres_) : OpenSqlite(folder_.path()));
  }

  static Head At(const std::string& id, uint64_t revision) {
    return {.name = {.id = id}, .uid = "uid-" + id, .revision = revision, .summary = "summary"};
  }

  // A record whose payload is `size` copies of `value`.
  static Record Holding(double value, size_t size = 1) {
    const auto payload = std::make_shared<core::Vector>(V(std::vector<double>(size, value)));
    return {"header", {payload->bytes()}, payload};
  }
  static Revision To(const std::string& id, uint64_t revision, double value, size_t size = 1) {
    return {At(id, revision - 1).Checksum(), At(id, revision), Holding(value, size)};
  }

  absl::Status Append(std::vector<Revision> revisions) { return store_->Commit(revisions); }
  absl::Status Create(const Head& head, const Record& snapshot) {
    return Append({{std::nullopt, head, snapshot}});
  }
  absl::StatusOr<core::Vector> Held(const std::string& id, RecordKind kind, uint64_t revision) {
    GRADUS_ASSIGN_OR_RETURN(const StoredRecord record, store_->Read("uid-" + id, kind, revision));
    EXPECT_EQ(record.header, "header");
    core::Vector vector =
        V(std::vector<double>((record.size - record.header.size()) / sizeof(double)));
    GRADUS_RETURN_IF_ERROR(
        core::ReadExactly(record.payload, {vector.mutable_bytes(), vector.bytes().size()}));
    GRADUS_RETURN_IF_ERROR(core::CheckAtEnd(record.payload));
    return vector;
  }

  const char* postgres_ = std::getenv("GRADUS_TEST_POSTGRES");
  TemporaryFolder folder_;
  std::unique_ptr<Store> store_;
};

TEST_F(EveryStore, RecordsOfAnySizeComeBackAfterReopening) {
  Must(Create(At("a", 0), Holding(1, 400'000)));
  Must(Append({To("a", 1, 2)}));
  Reopen();
  Must(store_->Sweep());
  EXPECT_EQ(Must(store_->ReadHead({.id = "a"})).revision, 1);
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 0)), V(std::vector<double>(400'000, 1)));
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 1)), V({2}));
}

TEST_F(EveryStore, NameIsTakenOnlyWithinItsTenant) {
  Must(Create(At("a", 0), Holding(1)));
  EXPECT_TRUE(Refused(Create({.name = {.id = "a"}, .uid = "other"}, Holding(2)),
                      StatusCode::kAlreadyExists));
  for (const char* tenant : {"t", "t-", "t0"})
    Must(Create({.name = {tenant, "a"}, .uid = tenant}, Holding(2)));
  EXPECT_EQ(Must(store_->ReadHead({.id = "a"})).uid, "uid-a");
  EXPECT_EQ(Must(store_->List({"t"}, 10)).size(), 1);
  EXPECT_EQ(Must(store_->List({}, 10)).size(), 1);
  EXPECT_EQ(Must(store_->Count()), 4);
}

TEST_F(EveryStore, HeadMovesOnlyByOneAndOnlyFromWhereItIs) {
  Must(Create(At("a", 0), Holding(1)));
  std::vector wrong{To("a", 2, 2), To("a", 1, 2), To("a", 1, 2)};
  wrong[1].head.uid = "other";
  wrong[2].previous_head = At("a", 0).Checksum() + 1;  // The same revision of another history.
  for (const Revision& commit : wrong) EXPECT_EQ(core::ReasonName(Append({commit})), "HEAD_MOVED");
  EXPECT_EQ(core::ReasonName(store_->Compact("uid-a", 1, At("a", 1).Checksum(), Holding(2))),
            "HEAD_MOVED");
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 0)), V({1}));
}

TEST_F(EveryStore, CommitsOfOneCallStandOrFallTogether) {
  for (const char* id : {"a", "b"}) Must(Create(At(id, 0), Holding(1)));
  EXPECT_FALSE(Append({To("a", 1, 2), To("b", 5, 2)}).ok());
  Must(Append({To("a", 1, 3), To("b", 1, 3), To("a", 2, 4)}));
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 1)), V({3}));
}

TEST_F(EveryStore, RacersForOneRevisionHaveOneWinner) {
  Must(Create(At("a", 0), Holding(0)));
  for (uint64_t revision = 1; revision <= 20; ++revision) {
    std::atomic<int> winners = 0;
    std::atomic<int> winner = -1;
    {
      std::vector<std::jthread> racers(6);
      for (int i = 0; i < 6; ++i) {
        racers[i] = std::jthread([&, i] {
          if (!Append({To("a", revision, i)}).ok()) return;
          ++winners;
          winner = i;
        });
      }
    }
    EXPECT_EQ(winners, 1);
    EXPECT_EQ(Must(Held("a", RecordKind::kEntry, revision))[0], winner);
  }
}

TEST_F(EveryStore, SnapshotReplacesTheLog) {
  Must(Create(At("a", 0), Holding(1, 400'000)));
  Must(Append({To("a", 1, 2)}));
  Must(store_->Compact("uid-a", 1, At("a", 1).Checksum(), Holding(3)));
  EXPECT_EQ(Must(store_->ReadHead({.id = "a"})).snapshot_revision, 1);
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 1)), V({3}));
  EXPECT_TRUE(Refused(Held("a", RecordKind::kEntry, 1), StatusCode::kDataLoss, "missing"));
}

TEST_F(EveryStore, SnapshotKeepsTheEntriesThatCameWhileItWasWritten) {
  Must(Create(At("a", 0), Holding(1)));
  Must(Append({To("a", 1, 2, 20'000), To("a", 2, 3, 20'000)}));
  Must(store_->Compact("uid-a", 1, At("a", 1).Checksum(), Holding(4, 20'000)));
  Must(Append({To("a", 3, 5, 20'000)}));  // With SQLite, this overwrites the first entry's segment.
  EXPECT_EQ(Must(Held("a", RecordKind::kSnapshot, 1))[19'999], 4);
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 2))[19'999], 3);
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 3))[19'999], 5);
}

// The segments that a start finds are unchecked until the first sweep. One that a snapshot frees
// before then must become a spare only once, or it would be removed while it was in use again.
TEST_F(EveryStore, SegmentFreedBeforeTheFirstSweepIsSafeToReuse) {
  Must(Create(At("a", 0), Holding(1, 20'000)));
  Must(Append({To("a", 1, 2)}));
  Reopen();
  Must(store_->Compact("uid-a", 1, At("a", 1).Checksum(), Holding(3)));
  Must(store_->Sweep());
  Must(Append({To("a", 2, 4, 20'000)}));
  Must(store_->Sweep());
  EXPECT_EQ(Must(Held("a", RecordKind::kEntry, 2))[19'999], 4);
}

TEST_F(EveryStore, JobThatThrowsIsUndoneAndLeavesItsPlaceFree) {
  store_.reset();
  const std::unique_ptr<Database> database =
      postgres_ != nullptr
          ? MakePool(postgres_)
          : Must(SqliteDatabase::Open(folder_.path(), SystemFiles(),
                                      Must(LockDataFolder(folder_.path())), /*is_damaged=*/false));
  const auto failing_job = [](Sql& sql) -> absl::Status {
    Must(sql.Run("UPDATE gradus.counters SET sessions = 99"));
    throw std::bad_alloc();
  };
  for (int i = 0; i < 2 * kMostConnections; ++i)
    EXPECT_THROW(database->Write(failing_job).IgnoreError(), std::bad_alloc);
  EXPECT_EQ(Must(database->ReadNumber("SELECT sessions FROM gradus.counters")), 0);
}

TEST_F(EveryStore, DeleteHonoursTheUid) {
  Must(Create(At("a", 0), Holding(1)));
  EXPECT_TRUE(Refused(store_->Delete({.id = "a"}, "other"), StatusCode::kNotFound));
  Must(store_->Delete({.id = "a"}, ""));
  EXPECT_TRUE(Refused(store_->ReadHead({.id = "a"}), StatusCode::kNotFound));
  EXPECT_FALSE(Held("a", RecordKind::kSnapshot, 0).ok());
  EXPECT_EQ(Must(store_->Count()), 0);
}

TEST_F(EveryStore, ListsInOrderOfId) {
  for (const char* id : {"c", "a", "d", "b"}) Must(Create(At(id, 0), Holding(1)));
  const auto page = Must(store_->List({.id = "a"}, 2));
  ASSERT_EQ(page.size(), 2);
  EXPECT_EQ(page[0].name.id + page[1].name.id, "bc");
}

TEST_F(EveryStore, SessionThatWasUsedMeanwhileDoesNotExpire) {
  Head head = At("a", 0);
  head.expires = 100;
  Must(Create(head, Holding(1)));
  Must(Create(At("forever", 0), Holding(1)));
  EXPECT_EQ(Must(store_->Expired(200)).size(), 1);
  for (const int64_t expires : {300, 50}) Must(store_->Postpone("uid-a", expires));
  EXPECT_FALSE(store_->Delete(head.name, "", 200).ok());
  EXPECT_FALSE(store_->Delete({.id = "forever"}, "", 400).ok());
  Must(store_->Delete(head.name, "", 400));
}

}  // namespace
}  // namespace gradus::store
