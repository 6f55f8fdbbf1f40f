#include "gradus/server/store/segments.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace gradus::store {
namespace {

using Clock = std::chrono::steady_clock;

// A session that steps less often than this gains nothing noticeable from a spare.
constexpr std::chrono::seconds kSpareLifetime{10};

// Rounds a size up by at most an eighth, so that blobs of nearly the same size can share segments.
size_t CapacityFor(size_t size) {
  const size_t unit = std::max<size_t>(std::bit_floor(size) / 8, 4096);
  return (size + unit - 1) / unit * unit;
}

}  // namespace

Path Segments::FileIn(const Path& data_folder, uint64_t id) {
  return FolderIn(data_folder) / fmt::format("{:016x}", id);
}

absl::StatusOr<std::unique_ptr<Segments>> Segments::Open(const Path& data_folder, FileSystem& files,
                                                         Database& database) {
  GRADUS_RETURN_IF_ERROR(MakePrivateFolder(FolderIn(data_folder)));
  std::unique_ptr<Segments> segments(new Segments(data_folder, files, database));
  GRADUS_ASSIGN_OR_RETURN(segments->uncertain_, FoundIn(data_folder, files));
  return segments;
}

absl::StatusOr<std::set<uint64_t>> Segments::FoundIn(const Path& data_folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(const auto names, files.List(FolderIn(data_folder)));
  std::set<uint64_t> ids;
  for (const std::string& name : names) {
    uint64_t id = 0;
    std::from_chars(name.data(), name.data() + name.size(), id, 16);
    if (FileIn(data_folder, id).filename() == name) ids.insert(id);
  }
  return ids;
}

Segments::~Segments() { RemoveSpares(Clock::time_point::max()).IgnoreError(); }

absl::StatusOr<uint64_t> Segments::Prepare(Parts parts, size_t size) {
  const size_t capacity = CapacityFor(size);
  const Blob spare = TakeSpare(capacity);
  const uint64_t id = spare.id != 0 ? spare.id : NewBlobId();
  // Spares never raise the peak on disk: a blob that none of them fits first frees as much as it
  // takes.
  if (spare.id == 0) RemoveSpares(Clock::time_point::max(), /*most_bytes=*/capacity).IgnoreError();
  const absl::Status status = Fill(id, spare, parts, capacity);
  if (status.ok()) return id;
  // After a failed write or sync, nothing about the file can be trusted. The disk may be full, so
  // the spares go too.
  if (!files_.Remove(FileIn(data_folder_, id)).ok()) MarkUncertain({id});
  RemoveSpares(Clock::time_point::max()).IgnoreError();
  // A spare that has gone missing is no loss of data.
  return absl::IsDataLoss(status) ? core::MakeError(kStoreFailed, core::Message(status)) : status;
}

Blob Segments::TakeSpare(size_t capacity) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(spares_, capacity,
                                       [](const Spare& spare) { return CapacityFor(spare.size); });
  if (found == spares_.end() || IsBackupUnderWay()) return {};
  const Blob held{found->id, found->size};
  spares_.erase(found);
  return held;
}

absl::Status Segments::Fill(uint64_t id, const Blob& spare, Parts parts, size_t capacity) {
  const bool is_new = spare.id == 0;
  const Path path = FileIn(data_folder_, id);
  GRADUS_ASSIGN_OR_RETURN(const auto file,
                          is_new ? files_.Create(path, capacity) : files_.Open(path));
  size_t offset = 0;
  for (const std::string_view part : parts) {
    GRADUS_RETURN_IF_ERROR(file->Write(offset, part));
    offset += part.size();
  }
  // The end of a longer blob would outlive the deletion of its session.
  static constexpr std::array<char, size_t{64} << 10> kZeros{};
  for (; offset < spare.size; offset += kZeros.size())
    GRADUS_RETURN_IF_ERROR(
        file->Write(offset, {kZeros.data(), std::min(kZeros.size(), spare.size - offset)}));
  GRADUS_RETURN_IF_ERROR(file->Sync());
  return is_new ? files_.SyncFolder(FolderIn(data_folder_)) : absl::OkStatus();
}

// From here on the segment's fate is the deleter's alone. If a Sweep also found that no record
// names it, it would become a spare twice, and be removed while it was in use again.
absl::Status Segments::Delete(Sql& /*sql*/, uint64_t id) {
  const std::lock_guard lock(mutex_);
  uncertain_.erase(id);
  being_checked_.erase(id);
  return absl::OkStatus();
}

void Segments::Release(const Blob& blob) {
  const std::lock_guard lock(mutex_);
  spares_.push_back({blob.id, blob.size, Clock::now()});
}

// A commit that SQLite reports as failed may still be in its log, and come back after a crash. So
// the segment must stay as it is until a later commit has overwritten that one.
void Segments::MarkUncertain(const Blob& blob) {
  const std::lock_guard lock(mutex_);
  uncertain_.insert(blob.id);
}

absl::StatusOr<core::ByteSource> Segments::Read(const Blob& blob) {
  GRADUS_ASSIGN_OR_RETURN(std::shared_ptr<File> file, files_.Open(FileIn(data_folder_, blob.id)));
  return [file = std::move(file), size = blob.size,
          offset = size_t{0}](std::span<char> out) mutable -> absl::StatusOr<size_t> {
    GRADUS_ASSIGN_OR_RETURN(const size_t count,
                            file->Read(offset, out.first(std::min(out.size(), size - offset))));
    offset += count;
    return count;
  };
}

absl::Status Segments::Sweep(bool all_spares) {
  const std::lock_guard sweeping(sweep_mutex_);
  absl::Status status = CheckUncertain();
  status.Update(
      RemoveSpares(all_spares ? Clock::time_point::max() : Clock::now() - kSpareLifetime));
  return status;
}

absl::Status Segments::CheckUncertain() {
  {
    const std::lock_guard lock(mutex_);
    being_checked_.merge(uncertain_);
    if (being_checked_.empty()) return absl::OkStatus();
  }
  // The question is asked in a real write, so that its answer is on disk.
  std::set<uint64_t> named;
  GRADUS_RETURN_IF_ERROR(database_.Write([&](Sql& sql) {
    GRADUS_ASSIGN_OR_RETURN(named, NamedBy(sql));
    return WriteSomething(sql);
  }));
  const std::lock_guard lock(mutex_);
  for (const uint64_t id : std::exchange(being_checked_, {})) {
    if (!named.contains(id)) spares_.push_back({id, 0, Clock::time_point::min()});
  }
  return absl::OkStatus();
}

absl::Status Segments::RemoveSpares(Clock::time_point released_before, size_t most_bytes) {
  for (size_t freed = 0; freed < most_bytes;) {
    std::unique_lock lock(mutex_);
    const auto old = std::ranges::find_if(
        spares_, [&](const Spare& spare) { return spare.released < released_before; });
    if (old == spares_.end() || IsBackupUnderWay()) return absl::OkStatus();
    const uint64_t id = old->id;
    freed += CapacityFor(old->size);
    spares_.erase(old);
    lock.unlock();
    if (absl::Status removed = files_.Remove(FileIn(data_folder_, id)); !removed.ok()) {
      MarkUncertain({id});
      return removed;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<uint64_t>> Segments::NamedBy(Sql& sql) {
  std::set<uint64_t> ids;
  GRADUS_RETURN_IF_ERROR(sql.Query("SELECT blob_id FROM session_records WHERE blob_id != 0", {},
                                   [&](const Sql::Row& row) { ids.insert(row.Unsigned(0)); }));
  return ids;
}

// A backup that begins after this has said no cannot need a segment that was already a spare.
bool Segments::IsBackupUnderWay() const { return !ExcludeBackups(data_folder_); }

}  // namespace gradus::store
