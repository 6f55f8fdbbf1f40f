// A line is "generation key uid revision headless_writes checksum". Only the lines of the highest
// generation count.

#include "gradus/server/store/sqlite/witness.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "gradus/core/base/digest.h"

namespace gradus::store {
namespace {

// The file keeps this much of the disk, so that a delete can be noted when the disk is full.
constexpr size_t kWitnessReserveBytes = size_t{64} << 10;

std::string LineFor(uint64_t generation, const CommitNote& note) {
  const std::string text = fmt::format("{} {} {} {} {}", generation, note.key, note.uid,
                                       note.revision, note.headless_writes);
  return fmt::format("\n{} {:016x}\n", text, core::Digest(text));
}

}  // namespace

absl::StatusOr<Testimony> Testimony::Read(const Path& folder, FileSystem& files) {
  GRADUS_ASSIGN_OR_RETURN(const auto file, OpenIfThere(files, WitnessIn(folder)));
  if (!file) return Testimony();
  GRADUS_ASSIGN_OR_RETURN(const std::string text, ReadAll(*file));
  Testimony found{.has_file = true};
  std::vector<CommitNote> notes;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    uint64_t generation = 0;
    if (words.size() != 6 || !absl::SimpleAtoi(words[0], &generation)) continue;
    CommitNote note{words[1], words[2]};
    if (generation < found.generation || !absl::SimpleAtoi(words[3], &note.revision) ||
        !absl::SimpleAtoi(words[4], &note.headless_writes) ||
        LineFor(generation, note) != "\n" + std::string(line) + "\n") {
      continue;
    }
    if (std::exchange(found.generation, generation) < generation) notes.clear();
    found.bytes = line.data() + line.size() + 1 - text.data();
    if (!note.key.empty()) notes.push_back(std::move(note));
  }
  for (auto note = notes.rbegin(); note != notes.rend(); ++note) {
    const bool is_latest = found.by_key.emplace(note->key, *note).second;
    if (is_latest && !found.last && !note->is_delete()) found.last = *note;
  }
  return found;
}

absl::StatusOr<std::unique_ptr<Witness>> Witness::Open(const Path& folder, FileSystem& files,
                                                       const Testimony& so_far) {
  const Path path = WitnessIn(folder);
  GRADUS_ASSIGN_OR_RETURN(
      auto file, so_far.has_file ? files.Open(path) : files.Create(path, kWitnessReserveBytes));
  if (!so_far.has_file) GRADUS_RETURN_IF_ERROR(files.SyncFolder(folder));
  return std::unique_ptr<Witness>(new Witness(std::move(file), so_far));
}

absl::Status Witness::Add(std::span<const CommitNote> notes) {
  {
    const std::lock_guard lock(mutex_);
    GRADUS_RETURN_IF_ERROR(Append(notes));
  }
  return std::ranges::any_of(notes, &CommitNote::is_delete) ? file_->Sync() : absl::OkStatus();
}

absl::Status Witness::OnCheckpoint() {
  const std::lock_guard lock(mutex_);
  if (bytes_ < kWitnessReserveBytes / 2) return absl::OkStatus();
  ++generation_;
  bytes_ = 0;
  // An empty note ends the old generation on disk, before any of its notes of deletes is
  // overwritten.
  const CommitNote empty;
  GRADUS_RETURN_IF_ERROR(Append({&empty, 1}));
  return file_->Sync();
}

absl::Status Witness::Append(std::span<const CommitNote> notes) {
  std::string lines;
  for (const CommitNote& note : notes) lines += LineFor(generation_, note);
  GRADUS_RETURN_IF_ERROR(file_->Write(bytes_, lines));
  bytes_ += lines.size();
  return absl::OkStatus();
}

}  // namespace gradus::store
