#include "gradus/client/cli/formats/files.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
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

bool WriteAll(FILE* file, std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() && std::fflush(file) == 0;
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
  std::error_code unknown;
  const auto type = std::filesystem::symlink_status(path, unknown).type();
  const bool replace =
      type == std::filesystem::file_type::regular || type == std::filesystem::file_type::not_found;
  const std::string staging = replace ? fmt::format("{}.{}.partial", path, getpid()) : path;
  FILE* file = std::fopen(staging.c_str(), "wbe");
  if (file == nullptr) return FileFailure("write", path);
  const bool written =
      WriteAll(file, bytes) &&
      (!replace || (fsync(fileno(file)) == 0 && std::rename(staging.c_str(), path.c_str()) == 0));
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
