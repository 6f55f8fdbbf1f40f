#pragma once

#include <spdlog/spdlog.h>

#include "gradus/server/session/batch.h"
#include "gradus/server/session/creation.h"
#include "gradus/server/upgrade/upgrade.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::testing {

// All of the server below gRPC, with calls that block. Each call waits for the snapshots that it
// began, so that the disk sees the same calls in the same order in every run.
class Service {
 public:
  explicit Service(const TemporaryFolder& folder, session::Limits limits = {},
                   store::FileSystem& files = store::SystemFiles())
      : Service(Open(folder, files), limits) {}
  explicit Service(std::unique_ptr<store::Store> opened, session::Limits limits = {})
      : store(std::move(opened)), table(*store, limits) {
    spdlog::set_level(spdlog::level::off);
  }

  static std::unique_ptr<store::Store> Open(const TemporaryFolder& folder,
                                            store::FileSystem& files) {
    spdlog::set_level(spdlog::level::off);
    return Must(upgrade::OpenOrUpgradeSqlite(folder.path(), files));
  }

  template <class T>
  T Await(async::Task<T> task) {
    T result = async::Wait(std::move(task));
    table.WaitForSnapshots();
    return result;
  }

  absl::Status Create(const std::string& id, const session::Settings& settings,
                      size_t dimension = 3) {
    return Await(session::Create(table, {.name = {.id = id},
                                         .settings = settings,
                                         .dimension = dimension,
                                         .resume = true}))
        .status();
  }

  session::SessionTable::Handle Find(const std::string& id) { return Must(table.Find({.id = id})); }
  absl::StatusOr<session::SessionState> Read(const std::string& id) {
    return Await(Find(id)->Copy());
  }
  absl::Status Delete(const std::string& id) { return Await(Find(id)->Delete("")); }
  std::vector<v1::Session> List() { return Must(Await(table.List({}, 1000))).sessions; }

  absl::Status Update(const std::string& id,
                      const std::function<void(session::Settings&)>& change) {
    const auto edit = [&](session::Settings settings) {
      change(settings);
      return settings;
    };
    return Await(Find(id)->Update("", {edit})).status();
  }

  absl::StatusOr<session::StepResult> Step(const std::string& id, uint64_t step,
                                           const core::Evaluation& evaluation) {
    return Await(Find(id)->Step("", {step, evaluation}));
  }

  // Answers one request on the bowl.
  absl::Status Advance(const std::string& id) {
    GRADUS_ASSIGN_OR_RETURN(const session::SessionState state, Read(id));
    const session::JobReport report{state.next_step(),
                                    Bowl(state.run().spec().method)(Asked(state.run()))};
    if (state.needs_jobs()) return Await(Find(id)->ReportJobs("", {&report, 1})).status();
    return Step(id, report.step, report.evaluation).status();
  }

  uint64_t SnapshotRevision(const std::string& id) const {
    return Must(store->ReadHead({.id = id})).snapshot_revision;
  }

  std::unique_ptr<store::Store> store;
  session::SessionTable table;
};

// All that a session remembers, as the bytes of its export.
inline std::string Saved(const session::SessionState& state) {
  format::Encoder encoder;
  state.Write(encoder);
  return BytesOf(encoder.Finish());
}

// The state after `steps` on the bowl from zero, with no session or store involved.
inline core::State Uninterrupted(const core::Spec& spec, size_t dimension, uint64_t steps) {
  core::Run run = Must(core::Run::Start(spec, V(std::vector<double>(dimension))));
  Drive(run, Bowl(spec.method), static_cast<int>(steps));
  return run.state();
}

}  // namespace gradus::testing

namespace gradus {
using testing::Saved;
using testing::Service;
using testing::Uninterrupted;
}  // namespace gradus
