#include "gradus/server/store/sqlite/folder.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include "gradus/server/store/mounts.h"
#include "gradus/server/store/segments.h"
#include "gradus/server/store/sqlite/database.h"

namespace gradus::store {
namespace {

constexpr uint64_t kApplicationId = 0x47524453;  // "GRDS"

Path RepairedDatabaseIn(const Path& folder) { return folder / "gradus.db.repaired"; }
Path DamagedCopyOf(const Path& file) { return file.string() + ".damaged"; }

// Gives the format version of a store, or the likeliest if damage has made it unreadable.
absl::StatusOr<uint64_t> VersionOf(const PageImage& image, const Testimony& testimony,
                                   const Path& folder) {
  if (image.application_id() == kApplicationId && image.version() > 0) return image.version();
  if (testimony.has_file) return kStoreVersion;
  if (image.is_cut_short()) return 1;
  return core::Error(core::kDamaged, "{} is not a Gradus store", DatabaseIn(folder).string());
}

absl::Status CreateStore(const Path& folder, FileSystem& files) {
  GRADUS_RETURN_IF_ERROR(
      BuildDatabase(NewDatabaseIn(folder), files, [](Sql& /*sql*/) { return absl::OkStatus(); }));
  return files.Rename(NewDatabaseIn(folder), DatabaseIn(folder));
}

// Makes sure that the folder has a store in today's format, and gives whether it is plainly
// damaged.
absl::StatusOr<bool> FindOrCreateStore(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(const PageImage image, PageImage::Read(folder, files));
  GRADUS_ASSIGN_OR_RETURN(const Testimony testimony, Testimony::Read(folder, files));
  if (!image.has_database() && !image.has_log() && !testimony.has_file) {
    GRADUS_RETURN_IF_ERROR(CreateStore(folder, files));
    return false;
  }
  const bool is_damaged = image.is_log_damaged() || image.is_cut_short();
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, VersionOf(image, testimony, folder));
  if (version < kStoreVersion && is_damaged)
    return NeedsSalvage(folder, "part of it is missing or unreadable");
  GRADUS_RETURN_IF_ERROR(CheckStoreVersion(version, folder.string()));
  // SQLite would take a log that was never synced, after a kill, as it takes any other.
  if (image.has_log()) {
    GRADUS_ASSIGN_OR_RETURN(const auto log, files.Open(LogIn(folder)));
    GRADUS_RETURN_IF_ERROR(log->Sync());
  }
  return is_damaged || !image.has_sound_header();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenSqlite(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(LockFile lock, LockDataFolder(folder));
  GRADUS_RETURN_IF_ERROR(CheckBackupLock(folder));
  GRADUS_RETURN_IF_ERROR(FinishRepair(folder, files));
  GRADUS_ASSIGN_OR_RETURN(const bool is_damaged, FindOrCreateStore(folder, files));
  // A database that has just been given its name must keep it, before a log is written beside it.
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  GRADUS_ASSIGN_OR_RETURN(auto database,
                          SqliteDatabase::Open(folder, files, std::move(lock), is_damaged));
  GRADUS_ASSIGN_OR_RETURN(auto segments, Segments::Open(folder, files, *database));
  return std::make_unique<Store>(std::move(database), std::move(segments));
}

absl::Status CheckIsFinished(const Path& folder) {
  if (access(UnfinishedMarkIn(folder).c_str(), F_OK) != 0) return absl::OkStatus();
  return core::Error(
      core::kDamaged,
      "{} holds a backup or a salvage that did not finish; make it again, or use another folder",
      folder.string());
}

absl::StatusOr<LockFile> LockDataFolder(const Path& folder) {
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(folder));
  GRADUS_RETURN_IF_ERROR(CheckMountOf(folder));
  GRADUS_RETURN_IF_ERROR(CheckIsFinished(folder));
  return Lock(LockIn(folder), "the data folder " + folder.string());
}

absl::StatusOr<HeldFolder> HoldFolder(const Path& folder) {
  GRADUS_RETURN_IF_ERROR(CheckIsFinished(folder));
  if (access(DatabaseIn(folder).c_str(), F_OK) != 0 && access(WitnessIn(folder).c_str(), F_OK) != 0)
    return SystemFailure("read", DatabaseIn(folder));
  GRADUS_ASSIGN_OR_RETURN(LockFile hold, HoldForBackup(folder));
  // The notes are read first, so that none is of a commit which the image is too old to have.
  GRADUS_ASSIGN_OR_RETURN(Testimony testimony, Testimony::Read(folder, SystemFiles()));
  GRADUS_ASSIGN_OR_RETURN(PageImage image, PageImage::Read(folder, SystemFiles()));
  // A session may have been deleted between the two.
  GRADUS_ASSIGN_OR_RETURN(const Testimony later, Testimony::Read(folder, SystemFiles()));
  for (const auto& [key, note] : later.by_key) {
    const auto earlier = testimony.by_key.find(key);
    if (earlier != testimony.by_key.end() && earlier->second.uid != note.uid)
      earlier->second = {.key = key};
  }
  GRADUS_ASSIGN_OR_RETURN(const uint64_t version, VersionOf(image, testimony, folder));
  return HeldFolder{std::move(hold), std::move(testimony), std::move(image), version};
}

absl::Status BuildDatabase(const Path& path, FileSystem& files, Database::Job fill) {
  GRADUS_RETURN_IF_ERROR(files.Remove(path));
  GRADUS_ASSIGN_OR_RETURN(const auto sql, Sqlite::OpenChecked(path, files));
  // The file is of no use until it is renamed, so it needs no journal.
  GRADUS_RETURN_IF_ERROR(
      sql->RunScript(fmt::format(R"(
      PRAGMA journal_mode = OFF;
      PRAGMA auto_vacuum = INCREMENTAL;
      BEGIN; {}
      CREATE INDEX session_records_by_blob ON session_records (blob_id) WHERE blob_id != 0;
      PRAGMA application_id = {};
      PRAGMA user_version = {})",
                                 Tables("BLOB"), kApplicationId, kStoreVersion)));
  GRADUS_RETURN_IF_ERROR(fill(*sql));
  return sql->RunScript("COMMIT; PRAGMA journal_mode = WAL");
}

absl::Status BuildStore(const Path& folder, FileSystem& files,
                        absl::FunctionRef<absl::Status(Store&)> fill) {
  return BuildDatabase(NewDatabaseIn(folder), files, [&](Sql& sql) {
    auto database = std::make_unique<OpenTransaction>(sql);
    GRADUS_ASSIGN_OR_RETURN(auto segments, Segments::Open(folder, files, *database));
    Store store(std::move(database), std::move(segments));
    return fill(store);
  });
}

absl::Status RemoveNewFiles(const Path& folder, FileSystem& files) {
  const Path segments = Segments::FolderIn(folder);
  GRADUS_RETURN_IF_ERROR(files.Remove(NewDatabaseIn(folder)));
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(segments));
  GRADUS_ASSIGN_OR_RETURN(const auto ids, Segments::FoundIn(folder, files));
  for (const uint64_t id : ids) GRADUS_RETURN_IF_ERROR(files.Remove(Segments::FileIn(folder, id)));
  // Release 0.1 did not reserve the folder's name, so it stays if the user has anything in it.
  GRADUS_ASSIGN_OR_RETURN(const std::vector<std::string> left, files.List(segments));
  return left.empty() ? files.Remove(segments) : absl::OkStatus();
}

absl::Status RebuildDatabase(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(PageImage image, PageImage::Read(folder, files));
  GRADUS_ASSIGN_OR_RETURN(const Testimony testimony, Testimony::Read(folder, files));
  Recovery recovery;
  const absl::Status built = BuildDatabase(NewDatabaseIn(folder), files, [&](Sql& sql) {
    GRADUS_ASSIGN_OR_RETURN(recovery, RecoverRows(image, testimony, sql));
    if (recovery.is_complete) return absl::OkStatus();
    return NeedsSalvage(folder, "so much of it is lost that whole sessions may be missing");
  });
  if (!built.ok()) files.Remove(NewDatabaseIn(folder)).IgnoreError();
  GRADUS_RETURN_IF_ERROR(built);
  GRADUS_RETURN_IF_ERROR(files.Rename(NewDatabaseIn(folder), RepairedDatabaseIn(folder)));
  for (const std::string& key : recovery.lost_keys)
    spdlog::error("session {} is damaged", core::Quote(SessionName::FromKey(key).id));
  spdlog::warn(
      "rebuilt the database with {} sessions; gradus-server --check says if any is damaged",
      recovery.sessions);
  return absl::OkStatus();
}

absl::Status FinishRepair(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(const auto repaired, OpenIfThere(files, RepairedDatabaseIn(folder)));
  if (!repaired) return absl::OkStatus();
  // Each stage is on disk before the next, so after a crash this can simply be run again.
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  for (const Path& file : {DatabaseIn(folder), LogIn(folder), WitnessIn(folder)}) {
    GRADUS_ASSIGN_OR_RETURN(const auto there, OpenIfThere(files, file));
    if (there) GRADUS_RETURN_IF_ERROR(files.Rename(file, DamagedCopyOf(file)));
  }
  GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  GRADUS_RETURN_IF_ERROR(files.Rename(RepairedDatabaseIn(folder), DatabaseIn(folder)));
  return files.SyncFolder(folder);
}

absl::Status RemoveDamagedCopy(const Path& folder, FileSystem& files) {
  for (const Path& file : {DatabaseIn(folder), LogIn(folder), WitnessIn(folder)})
    GRADUS_RETURN_IF_ERROR(files.Remove(DamagedCopyOf(file)));
  return absl::OkStatus();
}

absl::Status NeedsSalvage(const Path& folder, std::string_view fault) {
  return core::Error(
      core::kDamaged,
      "the database in {0} is damaged: {1}. Nothing has been changed. Restore a "
      "backup, or copy what is sound with: gradus-server --data {0} --salvage NEW_DIR",
      folder.string(), fault);
}

}  // namespace gradus::store
