#include "gradus/server/store/mounts.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

namespace gradus::store {
namespace {

// With these options of NFS, Lustre and SMB, a lock is seen only on the machine that holds it.
constexpr std::array kLocalLockOptions{"nolock",  "local_lock=all", "local_lock=flock",
                                       "noflock", "localflock",     "nobrl"};

// These have such locks whatever their options are, and most send a file only when it is closed.
constexpr std::array kUnsafeTypes{"fuse.sshfs", "fuse.s3fs",          "fuse.rclone", "fuse.gcsfuse",
                                  "gcsfuse",    "fuse.mountpoint-s3", "fuse.goofys", "davfs"};

}  // namespace

absl::Status CheckMountOf(const Path& folder) {
  std::ifstream mounts("/proc/self/mounts");
  std::error_code unknown;
  return CheckMountOf(std::filesystem::canonical(folder, unknown), mounts);
}

absl::Status CheckMountOf(const Path& folder, std::istream& mounts) {
  std::vector<std::string> mount;
  for (std::string line; std::getline(mounts, line);) {
    // The fields are the source, the mount point, the type and the options.
    std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4 || !absl::CUnescape(std::string(fields[1]), &fields[1])) continue;
    if (!fields[1].ends_with('/')) fields[1] += '/';
    if ((folder / "").string().starts_with(fields[1]) &&
        (mount.empty() || fields[1].size() >= mount[1].size())) {
      mount = std::move(fields);
    }
  }
  if (mount.empty()) return absl::OkStatus();

  const std::set<std::string> options = absl::StrSplit(mount[3], ',');
  const auto* option = std::ranges::find_if(
      kLocalLockOptions, [&](const char* name) { return options.contains(name); });
  if (option == kLocalLockOptions.end() && std::ranges::count(kUnsafeTypes, mount[2]) == 0)
    return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "the data folder {} is on {}{}, whose locks do not reach other machines, so two servers "
      "could ruin the store. Use a folder on another filesystem, or a server with --postgres",
      folder.string(), mount[2],
      option != kLocalLockOptions.end() ? fmt::format(" mounted with {}", *option) : ""));
}

}  // namespace gradus::store
