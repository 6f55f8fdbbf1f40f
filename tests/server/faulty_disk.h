#pragma once

#include <sqlite3.h>

#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace gradus::testing {

// A SQLite VFS in memory that knows which writes have been synced, and fails calls on demand. There
// is one at a time, for one thread.
class FaultyDisk {
 public:
  static constexpr const char* kName = "faulty";

  FaultyDisk() : vfs_(*sqlite3_vfs_find(nullptr)) {
    current = this;
    vfs_.zName = kName;
    vfs_.szOsFile = sizeof(Handle);
    vfs_.xOpen = Open;
    vfs_.xDelete = [](sqlite3_vfs*, const char* name, int) {
      if (current->Fails()) return SQLITE_IOERR_DELETE;
      current->files_.erase(name);
      return SQLITE_OK;
    };
    vfs_.xAccess = [](sqlite3_vfs*, const char* name, int, int* exists) {
      *exists = current->files_.contains(name) && !current->files_[name]->cached.empty() ? 1 : 0;
      return SQLITE_OK;
    };
    sqlite3_vfs_register(&vfs_, 0);
  }
  FaultyDisk(const FaultyDisk&) = delete;
  ~FaultyDisk() { sqlite3_vfs_unregister(&vfs_); }

  // Reads, writes, syncs, truncations and deletions fail from this call on, `count` of them.
  void FailFrom(int call, int count) {
    first_failure_ = calls_ + call;
    failures_ = count;
  }
  void Mend() { failures_ = 0; }
  int calls() const { return calls_; }

  // Nothing more reaches the disk, until PowerOn.
  void PowerOff() { FailFrom(0, std::numeric_limits<int>::max()); }
  // All that was not synced is gone.
  void PowerOn() {
    for (auto& [name, file] : files_) file->cached = file->synced;
    Mend();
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
  };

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
    std::string& bytes = Of(handle).cached;
    bytes.resize(std::max<size_t>(bytes.size(), offset + size));
    std::memcpy(bytes.data() + offset, data, size);
    return SQLITE_OK;
  }

  static int Open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* handle, int flags,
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
              Of(file).cached.resize(size);
              return SQLITE_OK;
            },
        .xSync =
            [](sqlite3_file* file, int) {
              if (current->Fails()) return SQLITE_IOERR_FSYNC;
              Of(file).synced = Of(file).cached;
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
        .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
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
    new (handle) Handle{{&kMethods}, file};
    if (out_flags != nullptr) *out_flags = flags;
    return SQLITE_OK;
  }

  static inline FaultyDisk* current = nullptr;
  sqlite3_vfs vfs_;
  std::map<std::string, std::shared_ptr<File>> files_;
  int calls_ = 0;
  int first_failure_ = 0;
  int failures_ = 0;
};

}  // namespace gradus::testing
