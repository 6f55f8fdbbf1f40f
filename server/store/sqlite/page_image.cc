// https://www.sqlite.org/fileformat2.html describes the files. The log has a header and then
// frames. A frame has the number of its page, the size of the database if it ends a commit, the
// header's salt, a checksum that goes on from that of the frame before, and the page. When the log
// starts again from the top, the salt changes, so frames with another salt are left over from
// before.

#include "gradus/server/store/sqlite/page_image.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "gradus/server/store/sqlite/checked_vfs.h"

namespace gradus::store {
namespace {

constexpr size_t kFrameHeaderBytes = 24;
constexpr size_t kFrameBytes = kFrameHeaderBytes + kPageBytes;
// SQLite keeps the page at 1 GiB for locks, and never writes it.
constexpr uint32_t kLockPage = (size_t{1} << 30) / kPageBytes + 1;

using LogChecksum = std::array<uint32_t, 2>;

LogChecksum Extend(LogChecksum sum, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size(); i += sizeof sum) {
    LogChecksum words;
    std::memcpy(words.data(), &bytes[i], sizeof words);
    sum[0] += words[0] + sum[1];
    sum[1] += words[1] + sum[0];
  }
  return sum;
}

LogChecksum StoredChecksum(std::string_view bytes) {
  return {static_cast<uint32_t>(BigEndian(bytes.substr(0, 4))),
          static_cast<uint32_t>(BigEndian(bytes.substr(4, 4)))};
}

absl::StatusOr<std::string> ReadLogHeader(File* log) {
  std::string header(kLogHeaderBytes, '\0');
  if (log != nullptr) GRADUS_RETURN_IF_ERROR(log->Read(0, header).status());
  return header;
}

// Gives an empty text for a log that has been emptied.
absl::StatusOr<std::string> ReadLog(File* log) {
  while (true) {
    GRADUS_ASSIGN_OR_RETURN(const std::string header, ReadLogHeader(log));
    if (header == std::string(kLogHeaderBytes, '\0')) return "";
    GRADUS_ASSIGN_OR_RETURN(std::string bytes, ReadAll(*log));
    // A server may have started the log again meanwhile, over frames that were being read.
    GRADUS_ASSIGN_OR_RETURN(const std::string header_after, ReadLogHeader(log));
    if (header_after == header) return bytes;
  }
}

}  // namespace

uint64_t BigEndian(std::string_view bytes) {
  uint64_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

absl::StatusOr<PageImage> PageImage::Read(const Path& folder, FileSystem& files) {
  // If a server overtakes the reading of its log, the frames that it has just written look damaged.
  // Real damage is there every time.
  absl::StatusOr<PageImage> image = ReadOnce(folder, files);
  for (size_t before = SIZE_MAX; image.ok() && image->is_log_damaged_;) {
    const size_t first =
        std::ranges::find(image->frames_, false, &Frame::sound) - image->frames_.begin();
    if (std::exchange(before, first) == first) break;
    image = ReadOnce(folder, files);
  }
  return image;
}

absl::StatusOr<PageImage> PageImage::ReadOnce(const Path& folder, FileSystem& files) {
  PageImage image;
  GRADUS_ASSIGN_OR_RETURN(const auto log, OpenIfThere(files, LogIn(folder)));
  GRADUS_ASSIGN_OR_RETURN(image.log_, ReadLog(log.get()));
  GRADUS_ASSIGN_OR_RETURN(image.database_, OpenIfThere(files, DatabaseIn(folder)));
  if (image.database_) {
    GRADUS_ASSIGN_OR_RETURN(image.database_bytes_, image.database_->Size());
  }
  image.ParseLog();

  // A commit is synced before the next begins, so a sound frame just after one proves it. Only what
  // follows the last such frame can have been torn.
  const std::vector<Frame>& frames = image.frames_;
  size_t proven = frames.size();
  while (proven > 0 && !(proven < frames.size() && frames[proven].sound &&
                         frames[proven - 1].pages_after_commit > 0)) {
    --proven;
  }
  image.is_log_damaged_ = !std::ranges::all_of(std::span(frames).first(proven), &Frame::sound);
  size_t committed = proven;
  for (size_t i = proven; i < frames.size() && frames[i].sound; ++i) {
    if (frames[i].pages_after_commit > 0) committed = i + 1;
  }
  GRADUS_RETURN_IF_ERROR(image.Apply(committed));
  return image;
}

void PageImage::ParseLog() {
  const std::string_view log = log_;
  if (log.size() < kLogHeaderBytes + kFrameBytes) return;
  // A frame is sound if it goes on from either, since the damage may be in the stored checksum.
  LogChecksum computed = Extend({}, log.substr(0, 24));
  LogChecksum stored = StoredChecksum(log.substr(24));
  const bool is_header_sound = computed == stored;
  const std::string_view salt = log.substr(is_header_sound ? 16 : kLogHeaderBytes + 8, 8);
  size_t current = 0;
  for (size_t at = kLogHeaderBytes; at + kFrameBytes <= log.size(); at += kFrameBytes) {
    const std::string_view bytes = log.substr(at, kFrameBytes);
    const auto extend = [&](const LogChecksum& before) {
      return Extend(Extend(before, bytes.substr(0, 8)), bytes.substr(kFrameHeaderBytes));
    };
    const LogChecksum own = StoredChecksum(bytes.substr(16));
    const LogChecksum from_stored = extend(stored);
    const bool is_current = bytes.substr(8, 8) == salt;
    Frame& frame = frames_.emplace_back();
    frame.page = BigEndian(bytes.substr(0, 4));
    frame.pages_after_commit = BigEndian(bytes.substr(4, 4));
    frame.sound = is_current && frame.page > 0 && (from_stored == own || extend(computed) == own);
    // SQLite would drop the whole log for its header.
    if (frames_.size() == 1 && !is_header_sound) frame.sound = false;
    if (is_current || from_stored == own) current = frames_.size();
    computed = from_stored;
    stored = own;
  }
  frames_.resize(current);
}

absl::StatusOr<PageImage> PageImage::WithLastCommit() const {
  size_t end = applied_frames_;
  while (end < frames_.size() && !(frames_[end].sound && frames_[end].pages_after_commit > 0))
    ++end;
  PageImage longer = *this;
  GRADUS_RETURN_IF_ERROR(longer.Apply(std::min(end + 1, frames_.size())));
  return longer;
}

absl::Status PageImage::Apply(size_t count) {
  page_count_ = (database_bytes_ + kPageBytes - 1) / kPageBytes;
  for (; applied_frames_ < count; ++applied_frames_) {
    const Frame& frame = frames_[applied_frames_];
    if (frame.sound) latest_frames_[frame.page] = applied_frames_;
  }
  if (!latest_frames_.empty()) page_count_ = std::max(page_count_, latest_frames_.rbegin()->first);
  GRADUS_ASSIGN_OR_RETURN(const Page first, Get(1));
  header_ = first.bytes.substr(0, 100);
  has_sound_header_ = first.sound;
  if (first.sound) page_count_ = BigEndian(header_.substr(28, 4));
  return absl::OkStatus();
}

bool PageImage::is_cut_short() const {
  for (size_t number = database_bytes_ / kPageBytes + 1; number <= page_count_; ++number) {
    if (!latest_frames_.contains(number) && number != kLockPage) return true;
  }
  return database_bytes_ < kPageBytes;
}

std::string_view PageImage::PageOfFrame(size_t index) const {
  return std::string_view(log_).substr(kLogHeaderBytes + index * kFrameBytes + kFrameHeaderBytes,
                                       kPageBytes);
}

absl::StatusOr<PageImage::Page> PageImage::Get(uint32_t number) const {
  if (const auto logged = latest_frames_.find(number); logged != latest_frames_.end())
    return Page{number, std::string(PageOfFrame(logged->second)), /*sound=*/true};
  Page page{number, std::string(kPageBytes, '\0')};
  if (database_ && number > 0)
    GRADUS_RETURN_IF_ERROR(database_->Read((number - 1) * kPageBytes, page.bytes).status());
  page.sound = number == kLockPage || IsSoundPage(page.bytes, number);
  return page;
}

std::vector<PageImage::Page> PageImage::DamagedFrames() const {
  std::vector<Page> damaged;
  for (size_t i = 0; i < applied_frames_; ++i) {
    if (!frames_[i].sound) damaged.push_back({frames_[i].page, std::string(PageOfFrame(i))});
  }
  return damaged;
}

absl::Status PageImage::WriteTo(const Path& path, FileSystem& files) const {
  GRADUS_ASSIGN_OR_RETURN(const auto file, files.Create(path, page_count_ * kPageBytes));
  for (uint32_t number = 1; number <= page_count_; ++number) {
    GRADUS_ASSIGN_OR_RETURN(const Page page, Get(number));
    GRADUS_RETURN_IF_ERROR(file->Write((number - 1) * kPageBytes, page.bytes));
  }
  // A damaged frame may still be the latest of its page, and most of its rows are sound.
  for (size_t i = 0; i < applied_frames_; ++i) {
    const uint32_t number = frames_[i].page;
    const auto latest = latest_frames_.find(number);
    if (number > 0 && number <= page_count_ &&
        (latest == latest_frames_.end() || latest->second < i))
      GRADUS_RETURN_IF_ERROR(file->Write((number - 1) * kPageBytes, PageOfFrame(i)));
  }
  return file->Sync();
}

}  // namespace gradus::store
