// The seam between a data folder and the disk. Tests put a disk here that fails on demand and
// forgets what was not synced.

#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "gradus/core/base/error.h"

namespace gradus::store {

using Path = std::filesystem::path;

// A write that ends with this may or may not have been committed.
inline constexpr core::Reason kStoreFailed{absl::StatusCode::kUnavailable, "STORE_FAILED"};

// The same, for lack of space.
absl::Status DiskFull(std::string_view what);
bool IsDiskFull(const absl::Status& status);
bool MeansDiskFull(int error_number);

class File {
 public:
  virtual ~File() = default;

  virtual absl::Status Write(size_t offset, std::string_view bytes) = 0;
  // Gives the count of bytes read, which is short only at the end of the file.
  virtual absl::StatusOr<size_t> Read(size_t offset, std::span<char> out) = 0;
  virtual absl::StatusOr<size_t> Size() = 0;
  virtual absl::Status Sync() = 0;
};

// Any thread may call. A change to a name is safe from a power cut only once its folder is synced.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // The name of the SQLite VFS that reaches the same disk, or null for the system's.
  virtual const char* sqlite_vfs() const = 0;

  // Makes a new file, with disk space reserved for `size` bytes.
  virtual absl::StatusOr<std::unique_ptr<File>> Create(const Path& path, size_t size) = 0;
  // Gives DATA_LOSS if the file is missing.
  virtual absl::StatusOr<std::unique_ptr<File>> Open(const Path& path) = 0;
  // Removes a file or an empty folder. It is no error for it to be missing.
  virtual absl::Status Remove(const Path& path) = 0;
  virtual absl::Status Rename(const Path& from, const Path& to) = 0;
  virtual absl::Status Link(const Path& existing, const Path& other_name) = 0;

  virtual absl::StatusOr<std::vector<std::string>> List(const Path& folder) = 0;
  virtual absl::Status SyncFolder(const Path& folder) = 0;
};

FileSystem& SystemFiles();

// Gives null if the file is missing.
absl::StatusOr<std::unique_ptr<File>> OpenIfThere(FileSystem& files, const Path& path);
absl::StatusOr<std::string> ReadAll(File& file);

// The error for a system call that has just failed, from errno.
absl::Status SystemFailure(std::string_view action, const Path& path);

// Makes `folder` and any missing parents, private to this user, so that they survive a power cut.
absl::Status MakePrivateFolder(const Path& folder);

// A lock is held until it is destroyed or the process ends, however that happens.
using LockFile = std::unique_ptr<FILE, int (*)(FILE*)>;

inline constexpr core::Reason kLockIsHeld{absl::StatusCode::kFailedPrecondition, "LOCK_IS_HELD"};

// Claims `what` for this process by locking the file at `path`, and names the process in it.
absl::StatusOr<LockFile> Lock(const Path& path, std::string_view what);
// Gives null if the file cannot be locked at all.
LockFile WaitForLock(const Path& path);

// A backup runs in another process, so it meets the server at a lock in the data folder. While it
// holds that, the server makes no checkpoint, and neither reuses nor removes a segment.
absl::StatusOr<LockFile> HoldForBackup(const Path& data_folder);
// A server that could not open that lock would never free any disk.
absl::Status CheckBackupLock(const Path& data_folder);
// Gives null if a backup is under way.
LockFile ExcludeBackups(const Path& data_folder);

}  // namespace gradus::store
