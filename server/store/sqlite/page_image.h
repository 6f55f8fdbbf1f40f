// A database and its write-ahead log, read as pages with no help from SQLite. SQLite would take a
// damaged frame for the end of the log, and drop the commits after it in silence.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradus/server/store/file_system.h"

namespace gradus::store {

inline Path DatabaseIn(const Path& folder) { return folder / "gradus.db"; }
inline Path LogIn(const Path& folder) { return folder / "gradus.db-wal"; }

// Reads a big-endian number, which is how SQLite stores them.
uint64_t BigEndian(std::string_view bytes);

class PageImage {
 public:
  struct Page {
    uint32_t number = 0;
    std::string bytes;  // If the file ends before the page does, zeros fill it.
    bool sound = false;
  };

  // A file that is missing counts as empty. Neither file is changed. A server may be appending to
  // the log, but must not be making a checkpoint.
  static absl::StatusOr<PageImage> Read(const Path& folder, FileSystem& files);

  bool has_database() const { return database_ != nullptr; }
  bool has_log() const { return !frames_.empty(); }
  // Whether a frame of the log is damaged, and a later commit proves that it had been synced.
  bool is_log_damaged() const { return is_log_damaged_; }
  // Whether the database file lacks pages that the log does not have either.
  bool is_cut_short() const;
  uint32_t page_count() const { return page_count_; }
  bool has_sound_header() const { return has_sound_header_; }
  // These two are from the header of the first page.
  uint32_t application_id() const { return BigEndian(header_.substr(68, 4)); }
  uint32_t version() const { return BigEndian(header_.substr(60, 4)); }

  // A damaged last commit is left out, as one that a crash cut short. This gives the image with it.
  absl::StatusOr<PageImage> WithLastCommit() const;

  // Gives the latest copy of a page, leaving aside damaged frames.
  absl::StatusOr<Page> Get(uint32_t number) const;
  // Gives the committed frames that are damaged. Even their page numbers may be wrong.
  std::vector<Page> DamagedFrames() const;

  // Writes all pages to a new file, which then needs no log. This is for format 1, whose pages have
  // no checksums.
  absl::Status WriteTo(const Path& path, FileSystem& files) const;

 private:
  struct Frame {
    uint32_t page = 0;
    uint32_t pages_after_commit = 0;  // It is 0 unless this is the last frame of a commit.
    bool sound = false;
  };

  static absl::StatusOr<PageImage> ReadOnce(const Path& folder, FileSystem& files);
  void ParseLog();
  // Takes in the first `count` frames.
  absl::Status Apply(size_t count);
  std::string_view PageOfFrame(size_t index) const;

  std::shared_ptr<File> database_;
  size_t database_bytes_ = 0;
  std::string log_;
  std::vector<Frame> frames_;
  size_t applied_frames_ = 0;
  std::map<uint32_t, size_t> latest_frames_;  // They are keyed by page number.
  bool is_log_damaged_ = false;
  uint32_t page_count_ = 0;
  std::string header_;
  bool has_sound_header_ = false;
};

}  // namespace gradus::store
