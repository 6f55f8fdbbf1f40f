#pragma once

#include <spdlog/spdlog.h>

#include "gradus/server/session/creation.h"
#include "gradus/server/store/open.h"
#include "gradus/tests/support/objectives.h"

namespace gradus::testing {

// All of the server below gRPC. Destroying it takes no snapshot, as in a crash.
class Service {
 public:
  explicit Service(const TemporaryFolder& folder, session::Limits limits = {},
                   const char* vfs = nullptr)
      : store(std::make_unique<store::Store>(Must(store::OpenSqlite(folder.path(), vfs)))),
        table(*store, limits) {
    spdlog::set_level(spdlog::level::off);
  }

  absl::Status Create(const std::string& id, const session::Settings& settings,
                      size_t dimension = 3) {
    return session::Create(
               table,
               {.name = {.id = id}, .settings = settings, .dimension = dimension, .resume = true})
        .status();
  }
  session::SessionTable::Handle Find(const std::string& id) { return Must(table.Find({.id = id})); }
  absl::StatusOr<session::Ledger> Read(const std::string& id) {
    return Find(id)->View("", [](const session::Ledger& ledger) { return ledger; });
  }
  absl::StatusOr<session::StepResult> Step(const std::string& id, uint64_t step,
                                           const core::Evaluation& evaluation) {
    return Find(id)->Step("", {step, evaluation});
  }
  // One step on the bowl.
  absl::Status Advance(const std::string& id) {
    GRADUS_ASSIGN_OR_RETURN(const session::Ledger ledger, Read(id));
    const core::Query query = ledger.run().Ask();
    return Step(id, query.step, Bowl(ledger.run().spec().method)(query)).status();
  }

  std::unique_ptr<store::Store> store;
  session::SessionTable table;
};

// The state after `steps` on the bowl from zero, with no session or store involved.
inline core::State Uninterrupted(const core::Spec& spec, size_t dimension, uint64_t steps) {
  core::Run run = Must(core::Run::Start(spec, V(std::vector<double>(dimension))));
  Drive(run, Bowl(spec.method), static_cast<int>(steps));
  return run.state();
}

}  // namespace gradus::testing

namespace gradus {
using testing::Service;
using testing::Uninterrupted;
}  // namespace gradus
