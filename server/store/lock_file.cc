#include "gradus/server/store/lock_file.h"

#include <sys/file.h>

#include <cerrno>

namespace gradus::store {

absl::StatusOr<LockFile> Lock(const std::filesystem::path& path, std::string_view what) {
  LockFile file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) == 0) return file;
  return absl::FailedPreconditionError(
      errno == EWOULDBLOCK
          ? fmt::format("another gradus-server is using {}", what)
          : fmt::format("cannot use {}: {}", what, std::generic_category().message(errno)));
}

}  // namespace gradus::store
