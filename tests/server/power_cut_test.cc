// Killing a process proves nothing about syncing, since the kernel still has its writes. Here the
// disk fails at each call in turn, and then forgets all that was not synced.

#include "gradus/tests/server/faulty_disk.h"
#include "gradus/tests/server/service.h"

namespace gradus::session {
namespace {

using testing::FaultyDisk;

struct Workload {
  size_t dimension;
  uint64_t steps;
};

// A session is created, stepped past a snapshot, and updated; another is created and deleted.
class PowerCut : public ::testing::TestWithParam<Workload> {
 protected:
  struct Acknowledged {
    bool created = false;
    uint64_t steps = 0;
    bool updated = false;
    bool deleted = false;
  };

  // Carries on from wherever the sessions are, until something is refused.
  absl::Status Work(Service& service, Acknowledged& done) const {
    if (!done.updated)
      GRADUS_RETURN_IF_ERROR(service.Create("kept", {spec_}, GetParam().dimension));
    done.created = true;
    while (true) {
      GRADUS_ASSIGN_OR_RETURN(const SessionState state, service.Read("kept"));
      if (state.run().progress().steps == GetParam().steps) break;
      GRADUS_RETURN_IF_ERROR(service.Advance("kept"));
      done.steps = state.run().progress().steps + 1;
    }
    GRADUS_RETURN_IF_ERROR(
        service.Update("kept", [](Settings& settings) { settings.spec.stop.max_steps = 999; }));
    done.updated = true;
    GRADUS_RETURN_IF_ERROR(service.Create("gone", {spec_}));
    GRADUS_RETURN_IF_ERROR(service.Delete("gone"));
    done.deleted = true;
    return absl::OkStatus();
  }

  void Check(Service& service, const Acknowledged& done) const {
    if (!done.created) return;
    const core::Run run = Must(service.Read("kept")).run();
    ASSERT_THAT(run.progress().steps, ::testing::AnyOf(done.steps, done.steps + 1));
    ASSERT_EQ(run.state(), Uninterrupted(spec_, GetParam().dimension, run.progress().steps));
    ASSERT_TRUE(!done.updated || run.spec().stop.max_steps == 999);
    ASSERT_TRUE(!done.deleted || absl::IsNotFound(service.Read("gone").status()));
  }

  // Gives false once `call` is past the end of the workload.
  bool Trial(int call, int failures, bool go_on, bool names_survive = false) {
    SCOPED_TRACE(call);
    FaultyDisk disk;
    Acknowledged done;
    bool reached = false;
    {
      Service service(folder_, {}, disk);
      disk.CheckpointOften();
      const int before = disk.calls();
      disk.FailFrom(call, failures);
      const absl::Status status = Work(service, done);
      reached = disk.calls() - before > call;
      EXPECT_TRUE(status.ok() || absl::IsUnavailable(status)) << status;
      if (go_on) {
        disk.Mend();
        Check(service, done);
        if (!status.ok()) Must(Work(service, done));
      }
      disk.PowerOff();
    }
    disk.PowerOn(names_survive);
    Service recovered(folder_, {}, disk);
    Must(recovered.store->Sweep());
    Check(recovered, done);
    if (!reached) EXPECT_GT(recovered.SnapshotRevision("kept"), 0);
    return reached && !HasFailure();
  }

  const core::Spec spec_{.method = "gradient_descent",
                         .hyperparameters = {{"learning_rate", 1e-6}}};
  TemporaryFolder folder_;
};
// The second keeps its records in segments, and takes enough steps to use some of them twice.
INSTANTIATE_TEST_SUITE_P(, PowerCut, ::testing::Values(Workload{1000, 6}, Workload{8200, 7}));

TEST_P(PowerCut, AtAnyCallLosesNothingThatWasAcknowledged) {
  int call = 0;
  while (Trial(call, std::numeric_limits<int>::max(), /*go_on=*/false)) ++call;
  EXPECT_GT(call, 100);
}

TEST_P(PowerCut, ThatKeepsNamesAndLosesBytesLosesNothingThatWasAcknowledged) {
  int call = 0;
  while (Trial(call, std::numeric_limits<int>::max(), /*go_on=*/false, /*names_survive=*/true))
    ++call;
  EXPECT_GT(call, 100);
}

TEST_P(PowerCut, AfterOneFailedCallServiceResumesAndLosesNothing) {
  int call = 0;
  while (Trial(call, 1, /*go_on=*/true)) ++call;
  EXPECT_GT(call, 100);
}

}  // namespace
}  // namespace gradus::session
