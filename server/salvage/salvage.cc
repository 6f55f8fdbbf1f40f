#include "gradus/server/salvage/salvage.h"

#include <absl/cleanup/cleanup.h>

#include <cstdlib>

#include "gradus/server/session/past/copying.h"
#include "gradus/server/session/persistence/session_cache.h"
#include "gradus/server/store/postgres/database.h"
#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/backup.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/server/upgrade/upgrade.h"

namespace gradus::salvage {
namespace {

using session::SessionLog;
using session::SessionState;
using store::Path;
using store::Store;

struct StoredContribution {
  store::ContributionName name;
  uint64_t digest;
  std::string header;
  std::string payload;
};

// Reads and checks the contributions to a session's open round.
absl::StatusOr<std::vector<StoredContribution>> ReadRound(Store& source,
                                                          const SessionState& state) {
  std::vector<StoredContribution> round;
  if (!state.policy().has_rounds()) return round;
  GRADUS_ASSIGN_OR_RETURN(const auto digests,
                          source.Contributions(state.store_uid(), state.next_step()));
  for (const auto& [worker, digest] : digests) {
    const store::ContributionName name{state.next_step(), worker};
    GRADUS_ASSIGN_OR_RETURN(
        const auto stored,
        source.Read(state.store_uid(), store::RecordKind::kContribution, name.place()));
    std::string payload(stored.size - stored.header.size(), '\0');
    GRADUS_RETURN_IF_ERROR(core::ReadExactly(stored.payload, payload));
    GRADUS_RETURN_IF_ERROR(
        format::Decoder::Read(stored.header, core::FromString(payload)).status());
    round.push_back({name, digest, stored.header, std::move(payload)});
  }
  return round;
}

// Goes through the sessions of one store, and copies them to `target` unless that is null.
class Inspection {
 public:
  Inspection(Store* target, std::ostream& report) : target_(target), report_(report) {}

  // `scratch` is a folder in which a private one can be made, with room for the database.
  absl::Status Run(const Source& source, const Path& scratch) {
    if (!source.postgres.empty()) {
      GRADUS_ASSIGN_OR_RETURN(const auto store, store::OpenPostgres(source.postgres));
      GRADUS_RETURN_IF_ERROR(VisitAll(*store));
    } else {
      std::string folder = scratch / "gradus-XXXXXX";
      if (mkdtemp(folder.data()) == nullptr) return store::SystemFailure("create", folder);
      const absl::Cleanup remove = [&] {
        std::error_code ignored;
        std::filesystem::remove_all(folder, ignored);
      };
      GRADUS_RETURN_IF_ERROR(VisitFolder(source.folder, folder));
    }
    report_ << fmt::format("{} sessions are whole, and {} are damaged\n", whole_, damaged_);
    return absl::OkStatus();
  }

  bool found_damage() const { return damaged_ > 0 || has_damaged_files_; }

 private:
  absl::Status VisitFolder(const Path& folder, const Path& scratch) {
    store::FileSystem& files = store::SystemFiles();
    GRADUS_ASSIGN_OR_RETURN(store::HeldFolder held, store::HoldFolder(folder));
    if (held.image.is_log_damaged()) ReportFiles("the write-ahead log is damaged");
    if (held.image.is_cut_short()) ReportFiles("gradus.db is missing or has been cut short");
    if (held.version == 1) {
      GRADUS_RETURN_IF_ERROR(held.image.WriteTo(store::DatabaseIn(scratch), files));
      GRADUS_ASSIGN_OR_RETURN(const auto upgraded, upgrade::OpenOrUpgradeSqlite(scratch));
      return VisitAll(*upgraded);
    }
    // A version that damage has raised is told from a newer release's by the page's checksum.
    if (held.image.has_sound_header())
      GRADUS_RETURN_IF_ERROR(store::CheckStoreVersion(held.version, folder.string()));
    return store::BuildDatabase(store::DatabaseIn(scratch), files, [&](store::Sql& sql) {
      GRADUS_ASSIGN_OR_RETURN(const store::Recovery recovery,
                              store::RecoverRows(held.image, held.testimony, sql));
      if (recovery.damaged_pages > 0)
        ReportFiles(fmt::format("{} pages of the database are damaged", recovery.damaged_pages));
      if (!recovery.is_complete)
        ReportFiles("sessions may be missing, of which not even the ids are left");
      auto database = std::make_unique<store::OpenTransaction>(sql);
      GRADUS_ASSIGN_OR_RETURN(auto segments, store::Segments::Open(folder, files, *database));
      Store rows(std::move(database), std::move(segments));
      return VisitAll(rows);
    });
  }

  void ReportFiles(std::string_view fault) {
    report_ << fault << '\n';
    has_damaged_files_ = true;
  }

  absl::Status VisitAll(Store& source) {
    for (std::string after;;) {
      GRADUS_ASSIGN_OR_RETURN(const std::vector<store::Head> heads, source.ListAll(after, 1000));
      if (heads.empty()) return absl::OkStatus();
      for (const store::Head& head : heads) GRADUS_RETURN_IF_ERROR(Visit(source, head));
      after = heads.back().name.ToKey();
    }
  }

  absl::Status Visit(Store& source, const store::Head& head) {
    SessionLog log;
    absl::StatusOr<SessionState> state = log.ReadSnapshot(source, head);
    absl::Status fault = session::ReadSummary(head).status();
    fault.Update(state.ok() ? log.Replay(source, head, *state) : state.status());
    const auto round = fault.ok() ? ReadRound(source, *state) : fault;
    fault = round.status();
    const bool is_state_whole = fault.ok();
    if (is_state_whole) fault = CopyPast(source, *state);
    if (absl::IsUnavailable(fault)) return fault;
    if (fault.ok()) {
      ++whole_;
      return target_ != nullptr ? Copy(head, *state, *round) : absl::OkStatus();
    }
    if (is_state_whole && target_ != nullptr) GRADUS_RETURN_IF_ERROR(target_->Unstage(head.uid));
    // On PostgreSQL, servers may have replaced the session's records meanwhile.
    const absl::StatusOr<store::Head> now = source.ReadHead(head.name);
    if (source.shared() && absl::IsNotFound(now.status())) return absl::OkStatus();
    if (now.ok() && (now->uid != head.uid || now->snapshot_revision != head.snapshot_revision ||
                     now->revision != head.revision))
      return Visit(source, *now);

    ++damaged_;
    std::string text = core::Message(fault);
    if (is_state_whole) {
      text = "it is whole, but its record of evaluations is damaged: " + text;
      state->ForgetPast();
      if (target_ != nullptr) GRADUS_RETURN_IF_ERROR(Copy(head, *state, *round));
    } else if (target_ != nullptr) {
      if (state.ok() && state->id() == head.name.id) {
        GRADUS_ASSIGN_OR_RETURN(const std::string id, CopySoundPart(source, head, *state));
        text = fmt::format("it is damaged; its first {} steps have been saved as {}",
                           state->run().progress().steps, id);
      } else if (head.summary.empty()) {
        text = "it is damaged, and nothing of it could be saved";
      }
      store::Revision placeholder = session::Placeholder(head, {fault.code(), text});
      GRADUS_RETURN_IF_ERROR(target_->Commit({&placeholder, 1}));
    }
    report_ << fmt::format("session {}{}: {}\n", core::Quote(head.name.id),
                           head.name.tenant.empty() ? "" : " of " + core::Quote(head.name.tenant),
                           text);
    return absl::OkStatus();
  }

  // Reads and checks the records of a session's past, and stages them in the target.
  absl::Status CopyPast(Store& source, const SessionState& state) {
    if (state.past().empty()) return absl::OkStatus();
    const session::StoredRecords records(source, state.store_uid());
    session::PastReader reader(records, state.past(), state.revision());
    const auto stage = [&](std::span<const store::NamedRecord> some, bool is_first) {
      return target_ != nullptr ? target_->Stage(state.store_uid(), some, is_first, session::Now())
                                : absl::OkStatus();
    };
    GRADUS_RETURN_IF_ERROR(stage({}, /*is_first=*/true));
    while (true) {
      GRADUS_ASSIGN_OR_RETURN(const std::optional<store::NamedRecord> record, reader.Next());
      if (!record) return absl::OkStatus();
      // The copy begins with a snapshot of its own there.
      if (record->kind == store::RecordKind::kSnapshot && record->revision == state.revision())
        continue;
      GRADUS_RETURN_IF_ERROR(stage({&*record, 1}, /*is_first=*/false));
    }
  }

  absl::Status Copy(const store::Head& head, const SessionState& state,
                    std::span<const StoredContribution> round) {
    store::Revision copy = SessionLog().Start(head.name, state, head.expires);
    copy.claims_staged = !state.past().empty();
    GRADUS_RETURN_IF_ERROR(target_->Commit({&copy, 1}));
    for (const auto& [name, digest, header, payload] : round) {
      GRADUS_RETURN_IF_ERROR(target_->AddContribution(head.uid, copy.head.Checksum(), name, digest,
                                                      {header, {payload}}));
    }
    return absl::OkStatus();
  }

  // Gives the id of the copy. It has another id so that no script takes it for the whole session.
  absl::StatusOr<std::string> CopySoundPart(Store& source, const store::Head& head,
                                            SessionState& state) {
    constexpr size_t kLongestStem = 110;
    for (int number = 1;; ++number) {
      const store::SessionName name{
          head.name.tenant, fmt::format("{}.salvaged{}", head.name.id.substr(0, kLongestStem),
                                        number > 1 ? std::to_string(number) : "")};
      if (!absl::IsNotFound(source.ReadHead(name).status())) continue;
      state.SetIdentity(name.id, session::NewUid(), "", session::Now());
      store::Revision copy = SessionLog().Start(name, state, std::nullopt);
      const absl::Status status = target_->Commit({&copy, 1});
      if (absl::IsAlreadyExists(status)) continue;
      GRADUS_RETURN_IF_ERROR(status);
      return name.id;
    }
  }

  Store* const target_;
  std::ostream& report_;
  size_t whole_ = 0;
  size_t damaged_ = 0;
  bool has_damaged_files_ = false;
};

}  // namespace

absl::Status Check(const Source& source, std::ostream& report) {
  Inspection inspection(nullptr, report);
  std::error_code unknown;
  GRADUS_RETURN_IF_ERROR(inspection.Run(source, std::filesystem::temp_directory_path(unknown)));
  if (!inspection.found_damage()) return absl::OkStatus();
  return core::Error(core::kDamaged,
                     "the store is damaged; --salvage NEW_DIR copies what is sound");
}

absl::Status Salvage(const Source& source, const Path& target, std::ostream& report) {
  const auto fill = [&](Store& copy) { return Inspection(&copy, report).Run(source, target); };
  return store::MakeCopy(target, store::kStoreVersion,
                         [&] { return store::BuildStore(target, store::SystemFiles(), fill); });
}

absl::Status BackUp(const Path& folder, const Path& target, std::ostream& report) {
  GRADUS_RETURN_IF_ERROR(store::BackUpSqlite(folder, target));
  // A good backup must not be dropped in favour of a damaged one.
  const absl::Status checked = Check({.folder = target}, report);
  if (!absl::IsDataLoss(checked)) {
    if (!checked.ok())
      report << "the backup has been made, but not checked: " << core::Message(checked) << '\n';
    return absl::OkStatus();
  }
  return core::Error(
      core::kDamaged,
      "the backup has been made, but has damaged sessions, so keep the older ones too");
}

}  // namespace gradus::salvage
