// SQLite trusts what it reads, so a flipped bit in an index makes a row vanish with no error. This
// layer goes between SQLite and the disk, and turns any damaged page into SQLITE_IOERR_DATA.

#pragma once

#include <sqlite3.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace gradus::store {

inline constexpr size_t kPageBytes = 4096;
// SQLite leaves this many bytes at the end of each page unused, and they hold its checksum.
inline constexpr size_t kChecksumBytes = 8;
inline constexpr size_t kLogHeaderBytes = 32;
// The write-ahead log never shrinks below this, so a delete can be committed on a full disk.
inline constexpr size_t kLogReserveBytes = size_t{1} << 20;

// Whether a page of the database file has the right checksum. Pages are numbered from 1.
bool IsSoundPage(std::string_view page, uint32_t number);

// A VFS for one connection, which must use exclusive locking: there is no shared memory, since that
// does not work on network filesystems. Emptying the write-ahead log overwrites it with zeros.
class CheckedVfs : private sqlite3_vfs {
 public:
  // If `base` is null, the layer below is the system's.
  explicit CheckedVfs(const char* base);
  CheckedVfs(const CheckedVfs&) = delete;
  ~CheckedVfs() { sqlite3_vfs_unregister(this); }

  const char* name() const { return zName; }

 private:
  static int Open(sqlite3_vfs* vfs, const char* name, sqlite3_file* file, int flags, int* granted);

  sqlite3_vfs* const base_;
  const std::string name_;
};

}  // namespace gradus::store
