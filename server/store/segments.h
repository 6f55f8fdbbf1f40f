#pragma once

#include <chrono>
#include <mutex>
#include <set>
#include <vector>

#include "gradus/server/store/blobs.h"

namespace gradus::store {

// Blobs as files in the `segments` folder of a data folder, one to a file. A segment is synced
// before any record names it. Once none does, it is kept as a spare for the next blob of about its
// size, because overwriting a file is several times quicker to sync than growing one.
class Segments final : public Blobs {
 public:
  // Every segment that is already there is checked against `database` by the first Sweep.
  static absl::StatusOr<std::unique_ptr<Segments>> Open(const Path& data_folder, FileSystem& files,
                                                        Database& database);
  ~Segments() override;

  absl::StatusOr<uint64_t> Prepare(Parts parts, size_t size) override;
  absl::Status Delete(Sql& sql, uint64_t id) override;
  void Release(const Blob& blob) override;
  void MarkUncertain(const Blob& blob) override;
  absl::StatusOr<core::ByteSource> Read(const Blob& blob) override;
  absl::Status Sweep(bool all_spares) override;

  static Path FolderIn(const Path& data_folder) { return data_folder / "segments"; }
  static Path FileIn(const Path& data_folder, uint64_t id);

  // The segments that are on the disk. A file with any other kind of name is not the server's.
  static absl::StatusOr<std::set<uint64_t>> FoundIn(const Path& data_folder, FileSystem& files);
  // The segments that the records in a database name.
  static absl::StatusOr<std::set<uint64_t>> NamedBy(Sql& sql);

 private:
  struct Spare {
    uint64_t id;
    size_t size;  // That of the blob which it held. There are only zeros after that.
    std::chrono::steady_clock::time_point released;
  };

  Segments(Path data_folder, FileSystem& files, Database& database)
      : data_folder_(std::move(data_folder)), files_(files), database_(database) {}

  // Gives the blob that it held, or one with the id 0 if there is none of that capacity.
  Blob TakeSpare(size_t capacity);
  absl::Status Fill(uint64_t id, const Blob& spare, Parts parts, size_t capacity);
  absl::Status CheckUncertain();
  absl::Status RemoveSpares(std::chrono::steady_clock::time_point released_before,
                            size_t most_bytes = SIZE_MAX);
  bool IsBackupUnderWay() const;

  const Path data_folder_;
  FileSystem& files_;
  Database& database_;

  std::mutex sweep_mutex_;  // It lets one Sweep run at a time.
  std::mutex mutex_;        // It guards the members below.
  std::vector<Spare> spares_;
  std::set<uint64_t> uncertain_;
  std::set<uint64_t> being_checked_;  // A Sweep has taken these from `uncertain_`.
};

}  // namespace gradus::store
