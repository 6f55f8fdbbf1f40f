#include "gradus/server/upgrade/upgrade.h"

#include <spdlog/spdlog.h>

#include <chrono>

#include "gradus/server/session/persistence/session_log.h"
#include "gradus/server/store/postgres/database.h"
#include "gradus/server/store/sqlite/folder.h"
#include "gradus/server/upgrade/replay.h"

namespace gradus::upgrade {
namespace {

using store::Path;

// Writes each old session to `target` as one snapshot. It gives the count of those that it could
// not convert, whose old data the caller must keep in the place that `kept_in` names.
absl::StatusOr<size_t> ConvertSessions(store::Sql& old, store::Store& target,
                                       std::string_view kept_in) {
  constexpr size_t kMostSessionsAtOnce = 1000;
  constexpr size_t kMostBytesAtOnce = size_t{16} << 20;
  GRADUS_ASSIGN_OR_RETURN(const std::vector<OldHead> heads, ReadOldHeads(old));
  spdlog::info("upgrading the store from format 1 to format 2: {} sessions", heads.size());

  size_t done = 0;
  auto reported = std::chrono::steady_clock::now();
  const auto report_progress = [&] {
    const auto now = std::chrono::steady_clock::now();
    if (now - reported < std::chrono::seconds(1)) return;
    spdlog::info("upgraded {} of {} sessions", done, heads.size());
    reported = now;
  };

  size_t failures = 0;
  std::vector<store::Revision> converted;
  size_t bytes = 0;
  for (const OldHead& head : heads) {
    absl::StatusOr<session::SessionState> state;
    const auto replay = [&] {
      return (state = ReplaySession(old, head, report_progress)).status();
    };
    if (absl::Status read = old.TryReading(replay); !read.ok()) state = std::move(read);
    if (state.ok()) {
      converted.push_back(session::SessionLog().Start(head.name, *state, head.expires));
    } else if (core::HasReason(state.status(), store::kStoreFailed)) {
      return state.status();
    } else {
      const std::string text =
          fmt::format("the session could not be upgraded from format 1: {}. Its old data is in {}",
                      core::Message(state.status()), kept_in);
      spdlog::error("session {}: {}", core::Quote(head.name.id), text);
      converted.push_back(
          session::Placeholder({.name = head.name, .uid = head.uid, .expires = head.expires},
                               {state.status().code(), text}));
      ++failures;
    }
    bytes += converted.back().record.size();
    if (++done == heads.size() || converted.size() == kMostSessionsAtOnce ||
        bytes >= kMostBytesAtOnce) {
      GRADUS_RETURN_IF_ERROR(target.Commit(converted));
      converted.clear();
      bytes = 0;
    }
    report_progress();
  }
  return failures;
}

absl::Status Refusal(std::string_view place, std::string_view advice, const absl::Status& cause) {
  return {cause.code(), fmt::format("cannot upgrade the store in {}: {}. Nothing is lost. {}",
                                    place, core::Message(cause), advice)};
}

// ---- SQLite. The new database is built beside the old one, and then renamed over it.

constexpr std::string_view kKeptDatabase = "gradus.format1.db";

// Refuses at once if the disk cannot even hold a copy of the old snapshots.
absl::Status CheckFreeSpace(store::Sql& old, const Path& folder) {
  const uint64_t needed = OldSnapshotBytes(old).value_or(0);
  std::error_code unknown;
  const uint64_t free = std::filesystem::space(folder, unknown).available;
  if (needed <= free) return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "it needs at least {} MiB of free disk, and has {}", (needed >> 20) + 1, free >> 20));
}

// Does all that comes before the renaming.
absl::Status PrepareSqlite(std::unique_ptr<store::Sqlite> old, const Path& folder,
                           store::FileSystem& files) {
  const Path database = store::DatabaseIn(folder);
  GRADUS_RETURN_IF_ERROR(store::RemoveNewFiles(folder, files));
  GRADUS_RETURN_IF_ERROR(CheckFreeSpace(*old, folder));
  size_t failures = 0;
  GRADUS_RETURN_IF_ERROR(store::BuildStore(folder, files, [&](store::Store& target) {
    GRADUS_ASSIGN_OR_RETURN(failures, ConvertSessions(*old, target, kKeptDatabase));
    return absl::OkStatus();
  }));

  // SQLite would apply the old write-ahead log to the new database, so that log must be gone for
  // good.
  GRADUS_RETURN_IF_ERROR(old->RunScript("PRAGMA synchronous = FULL; PRAGMA busy_timeout = 10000"));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t busy, old->Number("PRAGMA wal_checkpoint(TRUNCATE)"));
  if (busy != 0) return absl::UnavailableError("another program is reading the database");
  old.reset();
  for (const char* suffix : {"-wal", "-shm"})
    GRADUS_RETURN_IF_ERROR(files.Remove(database.string() + suffix));
  // There is one only if a backup of format 1 has been copied over a later store.
  GRADUS_RETURN_IF_ERROR(files.Remove(store::WitnessIn(folder)));
  if (failures > 0) {
    GRADUS_RETURN_IF_ERROR(files.Remove(folder / kKeptDatabase));
    GRADUS_RETURN_IF_ERROR(files.Link(database, folder / kKeptDatabase));
  }
  return files.SyncFolder(folder);
}

absl::Status UpgradeSqlite(const Path& folder, store::FileSystem& files) {
  const Path database = store::DatabaseIn(folder);
  GRADUS_ASSIGN_OR_RETURN(const store::LockFile lock, store::LockDataFolder(folder));
  GRADUS_ASSIGN_OR_RETURN(const store::PageImage image, store::PageImage::Read(folder, files));
  if (image.version() != 1) return absl::OkStatus();
  GRADUS_ASSIGN_OR_RETURN(auto old, store::Sqlite::OpenPlain(database, files));
  if (const absl::Status prepared = PrepareSqlite(std::move(old), folder, files); !prepared.ok()) {
    store::RemoveNewFiles(folder, files).IgnoreError();
    return Refusal(folder.string(),
                   "The upgrade needs room on the disk for a second copy of the sessions; until "
                   "then, release 0.1 can still serve the store",
                   prepared);
  }
  GRADUS_RETURN_IF_ERROR(files.Rename(store::NewDatabaseIn(folder), database));
  spdlog::info("upgraded the store");
  return absl::OkStatus();
}

// ---- PostgreSQL. One transaction makes the new tables and drops the old ones.

// Roles that could use the old tables, such as one that makes backups, can use the new ones.
constexpr const char* kCopyGrants = R"(
  DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT * FROM aclexplode((SELECT relacl FROM pg_class WHERE oid = 'records'::regclass))
    LOOP
      EXECUTE format('GRANT %s ON session_heads, session_records, blob_pieces, unfinished_deletes,'
        ' counters, format TO %s',
        given.privilege_type,
        CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
  END $$)";

absl::Status ConvertTables(store::Postgres& sql) {
  // Every write of a 0.1 server that changes a session begins with its head. Such writes now wait,
  // and fail when the table is gone.
  GRADUS_RETURN_IF_ERROR(sql.Run("LOCK TABLE heads IN ACCESS EXCLUSIVE MODE"));
  // If a view depends on an old table, it is better to fail now than at the end. 0.1 takes `loose`
  // before `pieces`, and the same order here cannot deadlock with it.
  GRADUS_RETURN_IF_ERROR(
      sql.RunScript("SAVEPOINT trial; DROP TABLE heads, loose, totals, records, pieces; ROLLBACK "
                    "TO trial; RELEASE trial"));
  GRADUS_RETURN_IF_ERROR(store::CreateTables(sql));
  GRADUS_RETURN_IF_ERROR(sql.RunScript(kCopyGrants));
  auto database = std::make_unique<store::OpenTransaction>(sql);
  auto pieces = store::MakePieceTable(*database);
  store::Store target(std::move(database), std::move(pieces));
  GRADUS_ASSIGN_OR_RETURN(const size_t failures,
                          ConvertSessions(sql, target, "the tables gradus.format1_*"));
  GRADUS_RETURN_IF_ERROR(sql.RunScript("DROP TABLE loose, totals"));
  GRADUS_RETURN_IF_ERROR(sql.RunScript(failures == 0 ? "DROP TABLE heads, records, pieces" : R"(
      ALTER TABLE heads RENAME TO format1_heads;
      ALTER TABLE records RENAME TO format1_records;
      ALTER TABLE pieces RENAME TO format1_pieces)"));
  return sql.Commit();
}

absl::Status UpgradePostgres(const std::string& url) {
  GRADUS_ASSIGN_OR_RETURN(const auto sql, store::Postgres::Connect(url));
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, store::BeginStartUp(*sql));
  if (version != 1) return absl::OkStatus();  // Another replica may have been quicker.
  sql->DisableTimeout();
  GRADUS_RETURN_IF_ERROR(sql->RunScript(R"(
      SET LOCAL idle_in_transaction_session_timeout = 0;
      SET LOCAL lock_timeout = 0;
      SET LOCAL statement_timeout = 0)"));
  if (const absl::Status converted = ConvertTables(*sql); !converted.ok()) {
    return Refusal(
        "PostgreSQL",
        "The upgrade needs a user who owns the tables, no views on them, and room on the "
        "database's disk for a second copy of the sessions",
        converted);
  }
  spdlog::info("upgraded the store");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<store::Store>> OpenOrUpgradeSqlite(const Path& folder,
                                                                  store::FileSystem& files) {
  auto opened = store::OpenSqlite(folder, files);
  if (!core::HasReason(opened.status(), core::kOtherRelease)) return opened;
  GRADUS_RETURN_IF_ERROR(UpgradeSqlite(folder, files));
  return store::OpenSqlite(folder, files);
}

absl::StatusOr<std::unique_ptr<store::Store>> OpenOrUpgradePostgres(const std::string& url) {
  auto opened = store::OpenPostgres(url);
  if (!core::HasReason(opened.status(), core::kOtherRelease)) return opened;
  GRADUS_RETURN_IF_ERROR(UpgradePostgres(url));
  return store::OpenPostgres(url);
}

}  // namespace gradus::upgrade
