// A store of format 2, with bytes overwritten in its files or in its records. With damaged files,
// each session must be whole or give DATA_LOSS. A record that has been changed under valid
// checksums, as a faulty release might write one, must at least not crash the server.

#include <fuzzer/FuzzedDataProvider.h>
#include <google/protobuf/stubs/logging.h>
#include <spdlog/spdlog.h>

#include "gradus/server/session/persistence/session_log.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/tests/fuzz/require.h"
#include "gradus/tests/server/faulty_disk.h"

namespace gradus::session {
namespace {

const store::Path& Folder() {
  static const store::Path kFolder =
      std::filesystem::temp_directory_path() / fmt::format("gradus-fuzz-{}", getpid());
  return kFolder;
}

// The revisions of a few sessions, and the files of a store that crashed when it had them.
struct Original {
  Original() {
    testing::FaultyDisk disk;
    for (const char* method : {"adam", "lbfgs", "cg_linear", "sgd_hd"}) {
      const auto store = *store::OpenSqlite(Folder(), disk);
      std::vector<store::Revision>& revisions = sessions.emplace_back(Play(method));
      for (store::Revision& revision : revisions) Require(store->Commit({&revision, 1}).ok());
      files = disk.Contents();
    }
    // The rest of the log is zeros.
    files[store::LogIn(Folder())].resize(size_t{128} << 10);
  }

  static std::vector<store::Revision> Play(const std::string& method) {
    const store::SessionName name{.id = method};
    SessionState state(
        *core::Run::Start({method}, core::Vector::Filled(core::DataType::kFloat64, 3, 1)), {}, {});
    state.SetIdentity(name.id, "uid-" + method, "", 0);
    SessionLog log;
    std::vector<store::Revision> revisions{log.Start(name, state, std::nullopt)};
    for (Timestamp time = 1; time <= 4 && state.run().progress().running(); ++time) {
      const core::Request request = state.run().state().request();
      core::Evaluation evaluation{request.point};
      if (request.want == core::Want::kValueAndGradient)
        evaluation.value = 1.0 / static_cast<double>(time);
      Pending pending = time == 2 ? Pending(*state.PrepareUpdate(state.settings()))
                                  : Pending(*state.PrepareStep(evaluation, {{}}));
      state.Reserve(pending);
      Past past;
      revisions.push_back(log.Append(name, state, pending, time, std::nullopt, past));
      state.Apply(std::move(pending), time);
    }
    return revisions;
  }

  std::vector<std::vector<store::Revision>> sessions;
  std::map<store::Path, std::string> files;
};

void Overwrite(FuzzedDataProvider& input, std::string& bytes) {
  if (bytes.empty()) return;
  const auto place = input.ConsumeIntegralInRange<size_t>(0, bytes.size() - 1);
  const std::string patch = input.ConsumeRandomLengthString(16);
  if (patch.empty() && input.ConsumeBool()) bytes.resize(place);
  bytes.replace(place, patch.size(), patch);
}

absl::StatusOr<SessionState> Load(store::Store& store, const store::SessionName& name) {
  GRADUS_ASSIGN_OR_RETURN(const store::Head head, store.ReadHead(name));
  GRADUS_RETURN_IF_ERROR(ReadSummary(head).status());
  SessionLog log;
  GRADUS_ASSIGN_OR_RETURN(SessionState state, log.ReadSnapshot(store, head));
  GRADUS_RETURN_IF_ERROR(log.Replay(store, head, state));
  return state;
}

void DamageFiles(FuzzedDataProvider& input, const Original& original) {
  std::map<store::Path, std::string> files = original.files;
  // The witness is left alone, since with it and the log both damaged, a loss cannot be seen.
  for (int left = 4; left > 0 && input.remaining_bytes() > 0; --left)
    Overwrite(input,
              files[input.ConsumeBool() ? store::DatabaseIn(Folder()) : store::LogIn(Folder())]);
  testing::FaultyDisk disk;
  for (const auto& [path, bytes] : files) disk.Put(path, bytes);
  const auto store = store::OpenSqlite(Folder(), disk);
  if (!store.ok())
    return Require(absl::IsDataLoss(store.status()) || absl::IsFailedPrecondition(store.status()));
  for (const std::vector<store::Revision>& revisions : original.sessions) {
    const store::Head& head = revisions.back().head;
    const absl::StatusOr<SessionState> state = Load(**store, head.name);
    Require(state.ok() ? state->revision() == head.revision : absl::IsDataLoss(state.status()));
  }
}

void ChangeRecords(FuzzedDataProvider& input, const Original& original) {
  std::vector<store::Revision> revisions =
      original.sessions[input.ConsumeIntegralInRange<size_t>(0, original.sessions.size() - 1)];
  for (int left = 4; left > 0 && input.remaining_bytes() > 0; --left)
    Overwrite(
        input,
        revisions[input.ConsumeIntegralInRange<size_t>(0, revisions.size() - 1)].record.header);
  testing::FaultyDisk disk;
  Require(store::BuildStore(Folder(), disk, [&](store::Store& store) {
            GRADUS_RETURN_IF_ERROR(store.Commit(revisions));
            Load(store, revisions[0].head.name).IgnoreError();
            return absl::OkStatus();
          }).ok());
}

}  // namespace
}  // namespace gradus::session

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  spdlog::set_level(spdlog::level::off);
  const google::protobuf::LogSilencer quiet;
  static const auto* const kOriginal = new gradus::session::Original;
  FuzzedDataProvider input(data, size);
  input.ConsumeBool() ? gradus::session::DamageFiles(input, *kOriginal)
                      : gradus::session::ChangeRecords(input, *kOriginal);
  return 0;
}
