// Whatever happens to the files of a data folder, a session is whole or gives DATA_LOSS.

#include <random>
#include <sstream>

#include "gradus/server/store/mounts.h"
#include "gradus/server/store/sqlite/checked_vfs.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/server/faulty_disk.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

class Damage : public ::testing::Test {
 protected:
  using Files = std::map<store::Path, std::string>;
  static constexpr int kSessions = 30;

  // The sessions' older commits are in the database, and the latest only in the log.
  Damage() {
    testing::FaultyDisk disk;
    for (const int steps : {2, 1}) {
      Service service(folder_, {}, disk);
      for (int i = 0; i < kSessions; ++i) {
        const std::string id = fmt::format("session-{}", i);
        Must(service.Create(id, {{"adam"}}, i % 10 == 0 ? 700 : 3));
        for (int step = 0; step < steps && (steps > 1 || i % 3 == 0); ++step)
          Must(service.Advance(id));
        saved_[id] = Saved(Must(service.Read(id)));
      }
      crashed_ = disk.Contents();
    }
    stopped_ = disk.Contents();
  }

  static void Put(const Files& files, testing::FaultyDisk& disk) {
    for (const auto& [path, bytes] : files) disk.Put(path, bytes);
  }

  // Gives how many sessions are damaged. Those can be deleted, and the rest of the store works.
  int CountDamaged(Service& service) const {
    int damaged = 0;
    for (const auto& [id, bytes] : saved_) {
      const absl::StatusOr<SessionState> state = service.Read(id);
      if (state.ok()) {
        EXPECT_TRUE(Saved(*state) == bytes) << id;
        continue;
      }
      ++damaged;
      EXPECT_TRUE(Refused(state, StatusCode::kDataLoss)) << id;
      EXPECT_TRUE(Refused(service.Create(id, {{"adam"}}), StatusCode::kDataLoss)) << id;
      Must(service.Delete(id));
    }
    EXPECT_EQ(service.List().size(), kSessions - damaged);
    Must(service.Create("new", {{"adam"}}));
    Must(service.Advance("new"));
    Must(service.Delete("new"));
    return damaged;
  }

  // Gives nothing if the server refuses to start, which must leave the files as they were.
  std::optional<int> DamagedIn(const Files& files) {
    testing::FaultyDisk disk;
    Put(files, disk);
    absl::StatusOr<std::unique_ptr<store::Store>> store = store::OpenSqlite(folder_.path(), disk);
    if (store.ok()) {
      Service service(*std::move(store));
      return CountDamaged(service);
    }
    EXPECT_TRUE(Refused(store, StatusCode::kDataLoss, "--salvage") ||
                Refused(store, StatusCode::kFailedPrecondition, "release"));
    for (const auto& [path, bytes] : files) EXPECT_TRUE(disk.Contents()[path] == bytes) << path;
    return std::nullopt;
  }

  // Flips a bit of a byte that is not zero, since most of a page is unused.
  void FlipAnyBit(std::string& bytes) {
    size_t place = 0;
    while (bytes[place = random_() % bytes.size()] == 0) continue;
    bytes[place] = static_cast<char>(bytes[place] ^ 1 << random_() % 8);
  }

  TemporaryFolder folder_;
  const store::Path database_ = store::DatabaseIn(folder_.path());
  const store::Path log_ = store::LogIn(folder_.path());
  const store::Path witness_ = store::WitnessIn(folder_.path());
  std::map<std::string, std::string> saved_;
  Files crashed_;
  Files stopped_;
  std::mt19937_64 random_{1};
};

TEST_F(Damage, FlippedBitCostsAtMostOneSession) {
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    Files files = trial % 4 == 0 ? stopped_ : crashed_;
    FlipAnyBit(files.at(
        std::array{database_, database_, log_, trial % 8 == 3 ? witness_ : log_}[trial % 4]));
    ASSERT_THAT(DamagedIn(files), ::testing::Optional(::testing::Le(1)));
  }
}

TEST_F(Damage, FlippedBitInAnyHeaderCostsNoSession) {
  constexpr size_t kFrameBytes = 24 + store::kPageBytes;
  size_t last_frame = store::kLogHeaderBytes;
  while (crashed_[log_].substr(last_frame + kFrameBytes + 8, 8) == crashed_[log_].substr(16, 8))
    last_frame += kFrameBytes;
  std::vector<std::pair<store::Path, size_t>> places;
  for (size_t i = 0; i < 56; i += 3) places.emplace_back(log_, i);
  for (size_t i = 0; i < 24; i += 3) places.emplace_back(log_, last_frame + i);
  for (size_t i = 0; i < 60; i += 4) places.emplace_back(database_, i);
  for (size_t page = 1; page < 12; ++page)
    places.emplace_back(database_, page * store::kPageBytes + page % 5);
  for (const auto& [path, place] : places) {
    Files files = path == log_ ? crashed_ : stopped_;
    files[path][place] ^= 4;
    EXPECT_EQ(DamagedIn(files), 0) << path << " at " << place;
  }
}

// A power cut takes the witness's latest notes, so the log itself must show the damage.
TEST_F(Damage, FlippedBitInTheLogIsFoundWithNoWitness) {
  for (size_t place = 1000; place < 100'000; place += 9001) {
    Files files = crashed_;
    files[witness_].assign(files[witness_].size(), '\0');
    files[log_][place] ^= 1;
    EXPECT_THAT(DamagedIn(files), ::testing::Optional(::testing::Le(1))) << place;
  }
}

TEST_F(Damage, LogThatIsCutOrGoneCostsTheSessionsThatHadStepsInIt) {
  Files files = crashed_;
  files[log_].resize(60'000);
  EXPECT_THAT(DamagedIn(files),
              ::testing::Optional(::testing::AllOf(::testing::Gt(0), ::testing::Lt(10))));
  files.erase(log_);
  EXPECT_EQ(DamagedIn(files), 10);
}

// The witness forgets at a checkpoint, so the log before it must count for nothing afterwards.
TEST_F(Damage, LogThatIsCutJustAfterACheckpointTakesNoStepBack) {
  testing::FaultyDisk disk;
  Put(stopped_, disk);
  Files files;
  {
    Service service(folder_, {}, disk);
    const auto generation = [&] {
      return Must(store::Testimony::Read(folder_.path(), disk)).generation;
    };
    for (uint64_t step = 0, first = generation(); generation() == first; ++step) {
      const std::string id = fmt::format("session-{}", 1 + step % 2);
      Must(service.Advance(id));
      saved_[id] = Saved(Must(service.Read(id)));
    }
    files = disk.Contents();
  }
  for (const size_t bytes : {3'000'000, 1'000'000, 200'000}) {
    files[log_].resize(bytes);
    EXPECT_EQ(DamagedIn(files), 0) << bytes;
  }
}

TEST_F(Damage, FlippedBitInTheKeyOfAContributionIsDataLoss) {
  testing::FaultyDisk disk;
  Put(stopped_, disk);
  const store::Head head = [&] {
    const auto store = Must(store::OpenSqlite(folder_.path(), disk));
    store::Head found = Must(store->ReadHead({.id = "session-1"}));
    Must(store->AddContribution(found.uid, found.Checksum(), {9, 0}, 1, {"a contribution", {}}));
    return found;
  }();
  const Files whole = disk.Contents();
  const size_t key =
      whole.at(database_).rfind(head.uid, whole.at(database_).find("a contribution"));
  // These are the length of the row's header, the types of its key, the uid, the kind and the
  // place.
  for (const size_t place :
       {key - 10, key - 9, key - 8, key - 7, key, key + 31, key + 32, key + 33}) {
    Files files = whole;
    files[database_][place] ^= 2;
    files[database_][50] ^= 1;  // With this, the server repairs the database as it starts.
    EXPECT_THAT(DamagedIn(files), ::testing::Optional(::testing::Ge(1))) << place - key;
  }
}

TEST_F(Damage, DatabaseThatIsCutOrGoneLosesNoSessionInSilence) {
  for (const Files* whole : {&crashed_, &stopped_}) {
    for (const bool has_notes : {true, false}) {
      Files files = *whole;
      if (!has_notes) files[witness_].clear();
      for (const double share : {0.99, 0.7, 0.3, 0.05, 0.0}) {
        files[database_].resize(
            static_cast<size_t>(share * static_cast<double>(whole->at(database_).size())));
        DamagedIn(files);
      }
      EXPECT_NE(DamagedIn(files), 0);
      files.erase(database_);
      EXPECT_NE(DamagedIn(files), 0);
    }
  }
}

TEST_F(Damage, ToTheLogOfARunningServerIsNotCopiedIntoTheDatabase) {
  testing::FaultyDisk disk;
  Put(stopped_, disk);
  {
    Service service(folder_, {}, disk);
    Must(service.Advance("session-1"));
    saved_["session-1"] = Saved(Must(service.Read("session-1")));
    std::string log = disk.Contents()[log_];
    for (size_t frame = 0; frame < 3; ++frame)
      log[store::kLogHeaderBytes + frame * (24 + store::kPageBytes) + 24 + 4] ^= 1;
    Must(Must(disk.Open(log_))->Write(0, log));
  }
  Service service(folder_, {}, disk);
  EXPECT_EQ(CountDamaged(service), 0);
}

TEST_F(Damage, RepairThatFailsAtAnyCallFinishesOnTheNextStart) {
  Files files = crashed_;
  files[log_][store::kLogHeaderBytes + 9] ^= 1;
  int call = 0;
  // Most of the calls only read or write the next page, so past the first few, not all are tried.
  for (bool reached = true; reached && !HasFailure(); call += call < 20 ? 1 : 3) {
    SCOPED_TRACE(call);
    testing::FaultyDisk disk;
    Put(files, disk);
    disk.FailFrom(call, INT_MAX);
    store::OpenSqlite(folder_.path(), disk).IgnoreError();
    reached = disk.calls() > call;
    disk.PowerOn(/*names_survive=*/call % 2 == 0);
    Service service(folder_, {}, disk);
    for (const char* id : {"session-0", "session-27"})
      ASSERT_TRUE(Saved(Must(service.Read(id))) == saved_[id]);
  }
  EXPECT_GT(call, 100);
}

TEST(Mounts, AreRefusedOnlyIfTheirLocksDoNotReachOtherMachines) {
  const auto check = [](const char* folder) {
    std::istringstream mounts(
        "/dev/sda1 / ext4 rw,relatime 0 0\n"
        "nas:/home /home nfs4 rw,vers=4.2,hard,local_lock=none 0 0\n"
        "nas:/old /home/old\\040share nfs rw,vers=3,nolock,local_lock=all 0 0\n"
        "10.0.0.1@tcp:/work /work lustre rw,flock,lazystatfs 0 0\n"
        "10.0.0.1@tcp:/scratch /scratch lustre rw,localflock 0 0\n"
        "me@host: /mnt fuse.sshfs rw,nosuid 0 0\n"
        "/dev/sdb1 /mnt/disk xfs rw 0 0\n");
    return store::CheckMountOf(folder, mounts);
  };
  for (const char* safe :
       {"/var/lib/gradus", "/home/me", "/work", "/scratchpad", "/mnt/disk/gradus"})
    EXPECT_TRUE(check(safe).ok()) << safe;
  EXPECT_TRUE(Refused(check("/home/old share/me"), StatusCode::kFailedPrecondition,
                      "nfs mounted with nolock"));
  EXPECT_TRUE(Refused(check("/scratch"), StatusCode::kFailedPrecondition,
                      "lustre mounted with localflock"));
  EXPECT_TRUE(Refused(check("/mnt/gradus"), StatusCode::kFailedPrecondition, "fuse.sshfs"));
}

}  // namespace
}  // namespace gradus::session
