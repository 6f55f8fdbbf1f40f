// A database that has lost the end of its write-ahead log is sound, and only older than it should
// be. So the latest commits are also noted in a file of their own, which shows up such a loss and
// says which sessions have suffered.

#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "gradus/server/store/database.h"

namespace gradus::store {

inline Path WitnessIn(const Path& folder) { return folder / "gradus.witness"; }

// What the file says. A line of it that is damaged is left out.
struct Testimony {
  // It has the latest note on each session.
  std::map<std::string, CommitNote> by_key;
  // This is the latest commit of a session that has not been deleted since. The log is a sequence,
  // so a database that has this one has all that came before.
  std::optional<CommitNote> last;
  uint64_t generation = 0;
  size_t bytes = 0;
  bool has_file = false;

  static absl::StatusOr<Testimony> Read(const Path& folder, FileSystem& files);
};

// Appends to the file. Any thread may call.
class Witness {
 public:
  static absl::StatusOr<std::unique_ptr<Witness>> Open(const Path& folder, FileSystem& files,
                                                       const Testimony& so_far);

  // A note of a commit is not synced, which would double the cost of a step, so a power cut may
  // take it. A note of a delete is, or else the earlier notes would report that session as lost.
  absl::Status Add(std::span<const CommitNote> notes);
  // Call this when the write-ahead log has been copied into the database and has started again. The
  // file then does so too, if it has grown long.
  absl::Status OnCheckpoint();

 private:
  Witness(std::unique_ptr<File> file, const Testimony& so_far)
      : file_(std::move(file)), generation_(so_far.generation), bytes_(so_far.bytes) {}

  absl::Status Append(std::span<const CommitNote> notes);

  std::mutex mutex_;
  const std::unique_ptr<File> file_;
  uint64_t generation_;
  size_t bytes_;
};

}  // namespace gradus::store
