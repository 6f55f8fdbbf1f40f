#include "gradus/server/store/file_system.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "gradus/server/store/lock_holder.h"

namespace gradus::store {
namespace {

constexpr const char* kDiskFullPayload = "gradus-disk-full";

// On NFS, a lock needs a file that is open for both reading and writing.
LockFile OpenLock(const Path& path) { return {std::fopen(path.c_str(), "a+e"), std::fclose}; }

LockFile OpenBackupLock(const Path& data_folder) {
  return OpenLock(data_folder / "gradus.backup.lock");
}

absl::Status Check(bool succeeded, std::string_view action, const Path& path) {
  return succeeded ? absl::OkStatus() : SystemFailure(action, path);
}

class SystemFile final : public File {
 public:
  SystemFile(Path path, int flags)
      : path_(std::move(path)), descriptor_(open(path_.c_str(), flags | O_CLOEXEC, 0600)) {}
  SystemFile(const SystemFile&) = delete;
  ~SystemFile() override {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  absl::Status Write(size_t offset, std::string_view bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count =
          pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (count < 0) return SystemFailure("write", path_.filename());
      done += count;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Read(size_t offset, std::span<char> out) override {
    size_t done = 0;
    while (done < out.size()) {
      const ssize_t count =
          pread(descriptor_, &out[done], out.size() - done, static_cast<off_t>(offset + done));
      if (count < 0) return SystemFailure("read", path_.filename());
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  absl::StatusOr<size_t> Size() override {
    const off_t end = lseek(descriptor_, 0, SEEK_END);
    if (end < 0) return SystemFailure("read", path_.filename());
    return end;
  }

  absl::Status Sync() override {
    return Check(fdatasync(descriptor_) == 0, "sync", path_.filename());
  }

 private:
  const Path path_;
  const int descriptor_;
};

class SystemFileSystem final : public FileSystem {
 public:
  const char* sqlite_vfs() const override { return nullptr; }

  absl::StatusOr<std::unique_ptr<File>> Create(const Path& path, size_t size) override {
    auto file = std::make_unique<SystemFile>(path, O_RDWR | O_CREAT | O_EXCL);
    if (file->descriptor() < 0) return SystemFailure("create", path.filename());
    errno = posix_fallocate(file->descriptor(), 0, static_cast<off_t>(size));
    if (errno != 0) return SystemFailure("create", path.filename());
    return file;
  }

  absl::StatusOr<std::unique_ptr<File>> Open(const Path& path) override {
    auto file = std::make_unique<SystemFile>(path, O_RDWR);
    // A store on a read-only disk can still be checked, copied and salvaged.
    if (file->descriptor() < 0 && errno == EROFS)
      file = std::make_unique<SystemFile>(path, O_RDONLY);
    if (file->descriptor() >= 0) return file;
    if (errno != ENOENT) return SystemFailure("open", path.filename());
    return core::Error(core::kDamaged, "the stored file {} is missing", path.filename().string());
  }

  absl::Status Remove(const Path& path) override {
    return Check(std::remove(path.c_str()) == 0 || errno == ENOENT, "remove", path.filename());
  }

  absl::Status Rename(const Path& from, const Path& to) override {
    return Check(rename(from.c_str(), to.c_str()) == 0, "create", to);
  }

  absl::Status Link(const Path& existing, const Path& other_name) override {
    return Check(link(existing.c_str(), other_name.c_str()) == 0, "create", other_name);
  }

  absl::StatusOr<std::vector<std::string>> List(const Path& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    errno = error.value();
    if (error) return SystemFailure("list", folder);
    return names;
  }

  absl::Status SyncFolder(const Path& folder) override {
    const SystemFile opened(folder, O_RDONLY | O_DIRECTORY);
    return Check(opened.descriptor() >= 0 && fsync(opened.descriptor()) == 0, "sync",
                 folder.filename());
  }
};

}  // namespace

FileSystem& SystemFiles() {
  static auto* const files = new SystemFileSystem;
  return *files;
}

absl::StatusOr<std::unique_ptr<File>> OpenIfThere(FileSystem& files, const Path& path) {
  absl::StatusOr<std::unique_ptr<File>> file = files.Open(path);
  if (absl::IsDataLoss(file.status())) return nullptr;
  return file;
}

absl::StatusOr<std::string> ReadAll(File& file) {
  GRADUS_ASSIGN_OR_RETURN(const size_t size, file.Size());
  std::string bytes(size, '\0');
  GRADUS_ASSIGN_OR_RETURN(const size_t count, file.Read(0, bytes));
  bytes.resize(count);
  return bytes;
}

absl::Status DiskFull(std::string_view what) {
  absl::Status status = core::Error(kStoreFailed, "the store's disk is full: {}", what);
  status.SetPayload(kDiskFullPayload, absl::Cord());
  return status;
}

bool IsDiskFull(const absl::Status& status) {
  return status.GetPayload(kDiskFullPayload).has_value();
}

bool MeansDiskFull(int error_number) {
  return error_number == ENOSPC || error_number == EDQUOT || error_number == EFBIG;
}

absl::Status SystemFailure(std::string_view action, const Path& path) {
  const int error = errno;
  const std::string what = fmt::format("cannot {} {}: {}", action, path.string(),
                                       std::generic_category().message(error));
  return MeansDiskFull(error) ? DiskFull(what)
                              : core::Error(kStoreFailed, "the store failed: {}", what);
}

absl::Status MakePrivateFolder(const Path& folder) {
  const Path whole = std::filesystem::absolute(folder);
  if (access(whole.c_str(), F_OK) == 0 || whole == whole.root_path()) return absl::OkStatus();
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(whole.parent_path()));
  if (mkdir(whole.c_str(), S_IRWXU) != 0 && errno != EEXIST) return SystemFailure("create", whole);
  return SystemFiles().SyncFolder(whole.parent_path());
}

absl::StatusOr<LockFile> Lock(const Path& path, std::string_view what) {
  LockFile file = OpenLock(path);
  if (file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) {
    LockHolder::ThisProcess().Write(path);
    return file;
  }
  if (errno != EWOULDBLOCK) {
    return absl::FailedPreconditionError(
        fmt::format("cannot use {}: {}", what, std::generic_category().message(errno)));
  }
  const LockHolder holder = LockHolder::Read(path);
  return core::Error(
      kLockIsHeld, "another gradus-server is using {}{}", what,
      holder.host.empty() ? "" : fmt::format(": process {} on {}", holder.process, holder.host));
}

LockFile WaitForLock(const Path& path) {
  LockFile file = OpenLock(path);
  if (file && flock(fileno(file.get()), LOCK_EX) != 0) file.reset();
  return file;
}

absl::StatusOr<LockFile> HoldForBackup(const Path& data_folder) {
  LockFile lock = OpenBackupLock(data_folder);
  // If root has just made the file, the folder's owner must still be able to open it.
  if (struct stat folder{}; lock && stat(data_folder.c_str(), &folder) == 0)
    std::ignore = fchown(fileno(lock.get()), folder.st_uid, folder.st_gid);
  // No server can be using a folder that is read-only.
  if (lock ? flock(fileno(lock.get()), LOCK_EX) == 0 : errno == EROFS) return lock;
  return SystemFailure("lock", data_folder);
}

absl::Status CheckBackupLock(const Path& data_folder) {
  return Check(OpenBackupLock(data_folder) != nullptr, "open gradus.backup.lock in", data_folder);
}

LockFile ExcludeBackups(const Path& data_folder) {
  LockFile lock = OpenBackupLock(data_folder);
  if (lock && flock(fileno(lock.get()), LOCK_SH | LOCK_NB) != 0) lock.reset();
  return lock;
}

}  // namespace gradus::store
