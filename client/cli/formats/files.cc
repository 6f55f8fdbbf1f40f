#include "gradus/client/cli/formats/files.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

namespace gradus::cli {
namespace {

absl::Status FileFailure(std::string_view action, const std::string& path) {
  return core::Error(core::kBadRequest, "cannot {} {}: {}", action, path,
                     std::generic_category().message(errno));
}

// A regular file is on the disk when this succeeds.
bool WriteAll(FILE* file, std::string_view bytes) {
  struct stat kind{};
  return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
         std::fflush(file) == 0 && fstat(fileno(file), &kind) == 0 &&
         (!S_ISREG(kind.st_mode) || fsync(fileno(file)) == 0);
}

bool SyncFolder(const std::filesystem::path& folder) {
  const int opened = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) return errno == EACCES;  // A folder may let its users write and not read.
  const bool synced = fsync(opened) == 0;
  close(opened);
  return synced;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  FILE* file = path == "-" ? stdin : std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return FileFailure("read", path);
  std::string bytes;
  std::array<char, 65536> block{};
  while (std::feof(file) == 0 && std::ferror(file) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  }
  const absl::Status status = std::ferror(file) != 0 ? FileFailure("read", path) : absl::OkStatus();
  if (file != stdin) std::fclose(file);
  GRADUS_RETURN_IF_ERROR(status);
  return bytes;
}

absl::Status WriteFile(const std::string& path, std::string_view bytes) {
  if (path == "-")
    return WriteAll(stdout, bytes) ? absl::OkStatus() : FileFailure("write", "the output");
  // A link stays, and its target is replaced. A pipe or a device is written in place.
  std::error_code error;
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  const bool replace =
      !error &&
      (!exists || (S_ISREG(old.st_mode) && std::filesystem::is_regular_file(target, error)));
  const std::string staging =
      replace ? fmt::format("{}.{}.partial", target.string(), getpid()) : path;
  FILE* file = std::fopen(staging.c_str(), "wbe");
  if (file == nullptr) return FileFailure("write", path);
  if (replace && exists) {
    // Only root can keep another user's ownership.
    std::ignore = fchown(fileno(file), old.st_uid, old.st_gid);
    fchmod(fileno(file), old.st_mode & ALLPERMS);
  }
  const bool written =
      WriteAll(file, bytes) && (!replace || (std::rename(staging.c_str(), target.c_str()) == 0 &&
                                             SyncFolder(target.parent_path())));
  absl::Status status = written ? absl::OkStatus() : FileFailure("write", path);
  std::fclose(file);
  if (replace && !written) std::remove(staging.c_str());
  return status;
}

absl::StatusOr<std::vector<std::string>> SplitLines(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return core::Error(core::kBadRequest, "it is not plain text; save it as UTF-8");
  }
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark))
    text.remove_prefix(kMark.size());
  const std::string plain =
      absl::StrReplaceAll({text.data(), text.size()}, {{"\r\n", "\n"}, {"\r", "\n"}});
  std::vector<std::string> lines = absl::StrSplit(plain, '\n');
  return lines;
}

absl::Status WithContext(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", place, core::Message(status))};
}

}  // namespace gradus::cli
