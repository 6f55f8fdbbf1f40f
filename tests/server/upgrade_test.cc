// The upgrade of a store that release 0.1 left when it was killed, on a disk that fails at each
// call in turn. tests/e2e checks that an undisturbed upgrade gives what 0.1 itself answered.

#include <fstream>
#include <sstream>

#include "gradus/core/format/v1/convert.h"
#include "gradus/tests/server/faulty_disk.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

class Upgrade : public ::testing::Test {
 protected:
  enum class Then : uint8_t { kNothing, kPowerCut, kPowerCutThatKeepsNames };

  void PutOldStore(testing::FaultyDisk& disk) const {
    for (const std::string name : {"gradus.db", "gradus.db-wal"}) {
      std::ostringstream bytes;
      bytes << std::ifstream(GRADUS_TEST_DATA "/format-1/crashed/" + name).rdbuf();
      disk.Put(folder_.path() / name, bytes.str());
    }
  }

  // Gives the head and the snapshot of every session, by name.
  std::map<std::string, std::string> Contents(testing::FaultyDisk& disk) const {
    const std::unique_ptr<store::Store> store = Service::Open(folder_, disk);
    std::map<std::string, std::string> contents;
    for (const char* tenant : {"", "north", "south"}) {
      for (const store::Head& head : Must(store->List({tenant}, 1000))) {
        const store::StoredRecord snapshot =
            Must(store->Read(head.uid, store::RecordKind::kSnapshot, head.revision));
        Must(format::Decoder::Read(snapshot.header, snapshot.payload));
        contents[head.name.ToKey()] = head.summary + snapshot.header;
      }
    }
    EXPECT_EQ(contents.size(), Must(store->Count()));
    return contents;
  }

  void FailEachCall(int failures, Then then) {
    std::map<std::string, std::string> expected;
    {
      testing::FaultyDisk disk;
      PutOldStore(disk);
      expected = Contents(disk);
      ASSERT_GT(expected.size(), 50);
      ASSERT_THAT(Must(disk.List(folder_.path() / "segments")),
                  ::testing::Not(::testing::IsEmpty()));
    }
    int call = 0;
    for (bool reached = true; reached; ++call) {
      SCOPED_TRACE(call);
      testing::FaultyDisk disk;
      PutOldStore(disk);
      disk.FailFrom(call, failures);
      upgrade::OpenOrUpgradeSqlite(folder_.path(), disk).IgnoreError();
      reached = disk.calls() > call;
      then == Then::kNothing ? disk.Mend() : disk.PowerOn(then == Then::kPowerCutThatKeepsNames);
      ASSERT_TRUE(Contents(disk) == expected);
      ASSERT_THAT(Must(disk.List(folder_.path())),
                  ::testing::ElementsAre("gradus.db", "gradus.db-wal", "gradus.witness"));
    }
    EXPECT_GT(call, 200);
  }

  TemporaryFolder folder_;
};

TEST(OldState, WithAFractionalCountOfPairsIsRefused) {
  format1::State old;
  old.scalars.Set("next_pair", 1.6875);
  EXPECT_TRUE(
      Refused(format1::ConvertState("lbfgs", old), StatusCode::kDataLoss, "count of pairs"));
}

TEST(OldPolicy, WithAnImpossibleDurationIsRefused) {
  for (const int64_t length : {INT64_MIN, INT64_MAX}) {
    for (const format1::Policy& old :
         {format1::Policy{.ttl = length},
          format1::Policy{.workers =
                              format1::Workers{.count = 1, .quorum = 1, .timeout = length}}}) {
      v1::SessionSpec converted;
      format1::ConvertPolicy(old, converted);
      EXPECT_TRUE(Refused(CheckPolicy(format::FromMessage<Policy>(converted), {"adam"}),
                          StatusCode::kInvalidArgument, "100 years"));
    }
  }
}

TEST_F(Upgrade, AfterOneFailedCallFinishesOnTheNextStart) { FailEachCall(1, Then::kNothing); }

TEST_F(Upgrade, AfterAPowerCutAtAnyCallFinishesOnTheNextStart) {
  FailEachCall(std::numeric_limits<int>::max(), Then::kPowerCut);
}

TEST_F(Upgrade, AfterAPowerCutThatKeepsNamesFinishesOnTheNextStart) {
  FailEachCall(std::numeric_limits<int>::max(), Then::kPowerCutThatKeepsNames);
}

}  // namespace
}  // namespace gradus::session
