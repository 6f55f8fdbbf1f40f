#pragma once

#include <sqlite3.h>

#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradus/server/store/file_system.h"

#include "gradus/tests/server/failing_allocation.h"

namespace gradus::testing {

// A disk in memory that knows which writes and which names have been synced, and fails calls on
// demand. It serves both SQLite, as a VFS, and the segments. There is one at a time, and it takes
// one call at a time.
class FaultyDisk final : public store::FileSystem {
 public:
  using Path = store::Path;

  FaultyDisk() : vfs_(*sqlite3_vfs_find(nullptr)) {
    current = this;
    vfs_.zName = sqlite_vfs();
    vfs_.szOsFile = sizeof(Handle);
    vfs_.xOpen = OpenForSqlite;
    vfs_.xDelete = [](sqlite3_vfs*, const char* name, int sync_folder) {
      if (current->Fails()) return SQLITE_IOERR_DELETE;
      current->files_.erase(name);
      if (sync_folder != 0) current->synced_names_.erase(name);
      return SQLITE_OK;
    };
    vfs_.xAccess = [](sqlite3_vfs*, const char* name, int, int* exists) {
      *exists = current->files_.contains(name) && !current->files_[name]->cached.empty() ? 1 : 0;
      return SQLITE_OK;
    };
    sqlite3_vfs_register(&vfs_, 0);
  }
  FaultyDisk(const FaultyDisk&) = delete;
  ~FaultyDisk() override { sqlite3_vfs_unregister(&vfs_); }

  // Makes `count` calls fail, beginning with the one that is `call` calls from now.
  void FailFrom(int call, int count) {
    first_failure_ = calls_ + call;
    failures_ = count;
  }
  void Mend() { failures_ = 0; }
  int calls() const { return calls_; }

  // Nothing more reaches the disk, until PowerOn.
  void PowerOff() { FailFrom(0, std::numeric_limits<int>::max()); }
  // All bytes that were not synced are gone. Changes to names that were not synced are gone too,
  // unless `names_survive`: a real disk may keep them, and lose the bytes that were written before.
  void PowerOn(bool names_survive) {
    if (!names_survive) files_ = synced_names_;
    synced_names_ = files_;
    for (auto& [name, file] : files_) file->cached = file->synced;
    Mend();
  }

  // Puts a file on the disk, as if it had been there for long.
  void Put(const Path& path, const std::string& bytes) {
    files_[path] = synced_names_[path] = std::make_shared<File>(File{bytes, bytes});
  }

  std::map<Path, std::string> Contents() const {
    std::map<Path, std::string> contents;
    for (const auto& [path, file] : files_) contents[path] = file->cached;
    return contents;
  }

  // Makes the latest connection checkpoint its write-ahead log every few commits, not every
  // thousand pages.
  void CheckpointOften() { sqlite3_wal_autocheckpoint(*connection_, 12); }

  const char* sqlite_vfs() const override { return "faulty"; }

  absl::StatusOr<std::unique_ptr<store::File>> Create(const Path& path, size_t size) override {
    const SafeAllocations safe;
    GRADUS_RETURN_IF_ERROR(Check());
    files_[path] = std::make_shared<File>(File{std::string(size, '\0')});
    return std::make_unique<OpenFile>(files_[path]);
  }
  absl::StatusOr<std::unique_ptr<store::File>> Open(const Path& path) override {
    GRADUS_RETURN_IF_ERROR(Check());
    if (!files_.contains(path)) return core::Error(core::kDamaged, "the file is missing");
    return std::make_unique<OpenFile>(files_[path]);
  }
  absl::Status Remove(const Path& path) override {
    GRADUS_RETURN_IF_ERROR(Check());
    files_.erase(path);
    return absl::OkStatus();
  }
  absl::Status Rename(const Path& from, const Path& to) override {
    GRADUS_RETURN_IF_ERROR(Link(from, to));
    files_.erase(from);
    return absl::OkStatus();
  }
  absl::Status Link(const Path& existing, const Path& other_name) override {
    GRADUS_RETURN_IF_ERROR(Check());
    files_[other_name] = files_.at(existing);
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override {
    GRADUS_RETURN_IF_ERROR(Check());
    std::vector<std::string> names;
    for (const auto& [path, file] : files_) {
      if (path.parent_path() == folder) names.push_back(path.filename());
    }
    return names;
  }
  absl::Status SyncFolder(const Path& folder) override {
    const SafeAllocations safe;
    GRADUS_RETURN_IF_ERROR(Check());
    const auto is_inside = [&](const auto& entry) { return entry.first.parent_path() == folder; };
    std::erase_if(synced_names_, is_inside);
    std::ranges::copy_if(files_, std::inserter(synced_names_, synced_names_.end()), is_inside);
    return absl::OkStatus();
  }

 private:
  struct File {
    std::string cached;
    std::string synced;
    std::map<int, std::vector<char>> shared_memory;
  };
  struct Handle {
    sqlite3_file base;
    std::shared_ptr<File> file;
    const char* journal_name;  // It is null unless the file is a journal or a write-ahead log.
  };

  class OpenFile final : public store::File {
   public:
    explicit OpenFile(std::shared_ptr<FaultyDisk::File> file) : file_(std::move(file)) {}

    absl::Status Write(size_t offset, std::string_view bytes) override {
      const SafeAllocations safe;
      GRADUS_RETURN_IF_ERROR(current->Check());
      file_->cached.resize(std::max(offset, file_->cached.size()));
      file_->cached.replace(offset, bytes.size(), bytes);
      return absl::OkStatus();
    }
    absl::StatusOr<size_t> Read(size_t offset, std::span<char> out) override {
      GRADUS_RETURN_IF_ERROR(current->Check());
      return file_->cached.copy(out.data(), out.size(), std::min(offset, file_->cached.size()));
    }
    absl::StatusOr<size_t> Size() override { return file_->cached.size(); }

    absl::Status Sync() override {
      const SafeAllocations safe;
      GRADUS_RETURN_IF_ERROR(current->Check());
      file_->synced = file_->cached;
      return absl::OkStatus();
    }

   private:
    const std::shared_ptr<FaultyDisk::File> file_;
  };

  absl::Status Check() {
    return Fails() ? core::Error(store::kStoreFailed, "the disk failed") : absl::OkStatus();
  }

  bool Fails() {
    const int past = calls_++ - first_failure_;
    return past >= 0 && past < failures_;
  }
  static File& Of(sqlite3_file* handle) { return *reinterpret_cast<Handle*>(handle)->file; }

  static int Read(sqlite3_file* handle, void* out, int size, sqlite3_int64 offset) {
    if (current->Fails()) return SQLITE_IOERR_READ;
    std::memset(out, 0, size);
    const std::string& bytes = Of(handle).cached;
    const size_t got =
        bytes.copy(static_cast<char*>(out), size, std::min<size_t>(offset, bytes.size()));
    return got == static_cast<size_t>(size) ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
  }

  static int Write(sqlite3_file* handle, const void* data, int size, sqlite3_int64 offset) {
    if (current->Fails()) return SQLITE_FULL;
    const SafeAllocations safe;
    std::string& bytes = Of(handle).cached;
    bytes.resize(std::max<size_t>(bytes.size(), offset + size));
    std::memcpy(bytes.data() + offset, data, size);
    return SQLITE_OK;
  }

  static int OpenForSqlite(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* handle, int flags,
                           int* out_flags) {
    static constexpr sqlite3_io_methods kMethods{
        .iVersion = 2,
        .xClose =
            [](sqlite3_file* file) {
              std::destroy_at(&reinterpret_cast<Handle*>(file)->file);
              return SQLITE_OK;
            },
        .xRead = Read,
        .xWrite = Write,
        .xTruncate =
            [](sqlite3_file* file, sqlite3_int64 size) {
              if (current->Fails()) return SQLITE_IOERR_TRUNCATE;
              const SafeAllocations safe;
              Of(file).cached.resize(size);
              return SQLITE_OK;
            },
        .xSync =
            [](sqlite3_file* file, int) {
              if (current->Fails()) return SQLITE_IOERR_FSYNC;
              const SafeAllocations safe;
              Of(file).synced = Of(file).cached;
              // SQLite's own VFS syncs the name of a journal along with its bytes.
              const auto& [base, opened, journal_name] = *reinterpret_cast<Handle*>(file);
              if (journal_name != nullptr) current->synced_names_[journal_name] = opened;
              return SQLITE_OK;
            },
        .xFileSize =
            [](sqlite3_file* file, sqlite3_int64* size) {
              *size = std::ssize(Of(file).cached);
              return SQLITE_OK;
            },
        .xLock = [](sqlite3_file*, int) { return SQLITE_OK; },
        .xUnlock = [](sqlite3_file*, int) { return SQLITE_OK; },
        .xCheckReservedLock = [](sqlite3_file*, int* locked) { return *locked = 0; },
        .xFileControl =
            [](sqlite3_file*, int operation, void* argument) {
              if (operation == SQLITE_FCNTL_PDB)
                current->connection_ = static_cast<sqlite3**>(argument);
              return SQLITE_NOTFOUND;
            },
        .xSectorSize = [](sqlite3_file*) { return 4096; },
        .xDeviceCharacteristics = [](sqlite3_file*) { return SQLITE_IOCAP_POWERSAFE_OVERWRITE; },
        .xShmMap =
            [](sqlite3_file* file, int region, int size, int, void volatile** out) {
              *out = Of(file).shared_memory.try_emplace(region, size).first->second.data();
              return SQLITE_OK;
            },
        .xShmLock = [](sqlite3_file*, int, int, int) { return SQLITE_OK; },
        .xShmBarrier = [](sqlite3_file*) {},
        .xShmUnmap =
            [](sqlite3_file* file, int) {
              Of(file).shared_memory.clear();
              return SQLITE_OK;
            }};
    auto file = std::make_shared<File>();
    if (name != nullptr) file = current->files_.try_emplace(name, file).first->second;
    const bool is_journal = (flags & (SQLITE_OPEN_MAIN_JOURNAL | SQLITE_OPEN_WAL)) != 0;
    new (handle) Handle{{&kMethods}, file, is_journal ? name : nullptr};
    if (out_flags != nullptr) *out_flags = flags;
    return SQLITE_OK;
  }

  static inline FaultyDisk* current = nullptr;
  sqlite3_vfs vfs_;
  sqlite3** connection_ = nullptr;
  std::map<Path, std::shared_ptr<File>> files_;
  std::map<Path, std::shared_ptr<File>> synced_names_;
  int calls_ = 0;
  int first_failure_ = 0;
  int failures_ = 0;
};

}  // namespace gradus::testing
