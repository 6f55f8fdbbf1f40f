#include "gradus/server/store/sqlite/checked_vfs.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "gradus/core/base/digest.h"

namespace gradus::store {
namespace {

using Offset = sqlite3_int64;

// The system's VFS takes no write of 128 KiB or more.
constexpr size_t kLongestWrite = size_t{96} << 10;

uint64_t PageChecksum(std::string_view page, uint32_t number) {
  return core::Digest(page.substr(0, kPageBytes - kChecksumBytes), number);
}

uint32_t PageNumberAt(Offset offset) { return offset / kPageBytes + 1; }

// The file of the layer below follows this in memory.
struct CheckedFile : sqlite3_file {
  sqlite3_file* below() { return reinterpret_cast<sqlite3_file*>(this + 1); }

  bool is_database = false;
  bool is_log = false;
  // SQLite checks the log only when it opens it, and would copy a page that has been damaged since
  // into the database. So the digest of each page that has been written there is kept, by offset.
  std::map<Offset, uint64_t> logged_pages;
  Offset used_bytes = INT64_MAX;  // The log has only zeros after these.
  // SQLite writes each page of the log and its header apart, and a system call for each would take
  // a tenth of a step. Every commit ends with a sync, so writes that follow each other wait here.
  std::string gathered;
  Offset gathered_offset = 0;

  Offset gathered_end() const { return gathered_offset + std::ssize(gathered); }
};

CheckedFile& Checked(sqlite3_file* file) { return *static_cast<CheckedFile*>(file); }

template <auto kMethod, class... Arguments>
int Forward(sqlite3_file* file, Arguments... arguments) {
  sqlite3_file* below = Checked(file).below();
  return (below->pMethods->*kMethod)(below, arguments...);
}

int WriteGathered(sqlite3_file* file) {
  const CheckedFile& self = Checked(file);
  if (self.gathered.empty()) return SQLITE_OK;
  return Forward<&sqlite3_io_methods::xWrite>(
      file, self.gathered.data(), static_cast<int>(self.gathered.size()), self.gathered_offset);
}

// A failure here fails the transaction, so what was gathered is of no more use either way.
int Flush(sqlite3_file* file) {
  const int code = WriteGathered(file);
  Checked(file).gathered.clear();
  return code;
}

int Gather(sqlite3_file* file, std::string_view bytes, Offset offset) {
  CheckedFile& self = Checked(file);
  if (offset != self.gathered_end() || self.gathered.size() + bytes.size() > kLongestWrite) {
    if (const int code = Flush(file); code != SQLITE_OK) return code;
    self.gathered_offset = offset;
  }
  self.gathered += bytes;
  return SQLITE_OK;
}

int FlushAndSync(sqlite3_file* file, int flags) {
  const int code = Flush(file);
  return code == SQLITE_OK ? Forward<&sqlite3_io_methods::xSync>(file, flags) : code;
}

int ReadChecked(sqlite3_file* file, void* out, int size, Offset offset) {
  const CheckedFile& self = Checked(file);
  if (offset < self.gathered_end() && offset + size > self.gathered_offset) {
    if (const int code = WriteGathered(file); code != SQLITE_OK) return code;
  }
  const int code = Forward<&sqlite3_io_methods::xRead>(file, out, size, offset);
  if (size != kPageBytes || (code != SQLITE_OK && code != SQLITE_IOERR_SHORT_READ)) return code;
  const std::string_view page(static_cast<const char*>(out), size);
  const auto logged = self.logged_pages.find(offset);
  const bool sound =
      self.is_database ? IsSoundPage(page, PageNumberAt(offset))
                       : logged == self.logged_pages.end() || logged->second == core::Digest(page);
  return sound ? code : SQLITE_IOERR_DATA;
}

int WriteChecked(sqlite3_file* file, const void* data, int size, Offset offset) try {
  CheckedFile& self = Checked(file);
  const std::string_view bytes(static_cast<const char*>(data), size);
  self.used_bytes = std::max(self.used_bytes, offset + size);
  std::array<char, kPageBytes> page;
  if (size == kPageBytes && self.is_database) {
    bytes.copy(page.data(), size);
    core::BytesOf(PageChecksum(bytes, PageNumberAt(offset)))
        .copy(&page[kPageBytes - kChecksumBytes], kChecksumBytes);
    data = page.data();
  } else if (size == kPageBytes && self.is_log) {
    self.logged_pages[offset] = core::Digest(bytes);
  }
  if (self.is_log) return Gather(file, bytes, offset);
  return Forward<&sqlite3_io_methods::xWrite>(file, data, size, offset);
} catch (const std::bad_alloc&) {
  return SQLITE_IOERR_NOMEM;
}

int WriteZeros(sqlite3_file* file, Offset begin, Offset end) {
  static constexpr std::array<char, kLongestWrite> kZeros{};
  int code = SQLITE_OK;
  for (; code == SQLITE_OK && begin < end; begin += kZeros.size()) {
    const int size = static_cast<int>(std::min<Offset>(kZeros.size(), end - begin));
    code = Forward<&sqlite3_io_methods::xWrite>(file, kZeros.data(), size, begin);
  }
  return code;
}

int TruncateOrZero(sqlite3_file* file, Offset size) {
  CheckedFile& self = Checked(file);
  if (size == 0) self.gathered.clear();
  if (const int code = Flush(file); code != SQLITE_OK) return code;
  if (!self.is_log || size > 0) return Forward<&sqlite3_io_methods::xTruncate>(file, size);
  if (self.used_bytes == 0) return SQLITE_OK;
  self.logged_pages.clear();
  // The header goes first. If a power cut left it with only some of its pages, SQLite would take
  // those for newer than the database's.
  int code = WriteZeros(file, 0, kLogHeaderBytes);
  if (code == SQLITE_OK) code = Forward<&sqlite3_io_methods::xSync>(file, SQLITE_SYNC_NORMAL);
  if (code == SQLITE_OK)
    code = WriteZeros(file, 0, std::min<Offset>(self.used_bytes, kLogReserveBytes));
  if (code == SQLITE_OK && self.used_bytes > Offset{kLogReserveBytes})
    code = Forward<&sqlite3_io_methods::xTruncate>(file, Offset{kLogReserveBytes});
  if (code == SQLITE_OK) self.used_bytes = 0;
  return code;
}

int CloseChecked(sqlite3_file* file) {
  const int code = Forward<&sqlite3_io_methods::xClose>(file);
  std::destroy_at(&Checked(file).logged_pages);
  std::destroy_at(&Checked(file).gathered);
  return code;
}

constexpr sqlite3_io_methods kCheckedMethods{
    .iVersion = 1,
    .xClose = CloseChecked,
    .xRead = ReadChecked,
    .xWrite = WriteChecked,
    .xTruncate = TruncateOrZero,
    .xSync = FlushAndSync,
    .xFileSize = Forward<&sqlite3_io_methods::xFileSize>,
    .xLock = Forward<&sqlite3_io_methods::xLock>,
    .xUnlock = Forward<&sqlite3_io_methods::xUnlock>,
    .xCheckReservedLock = Forward<&sqlite3_io_methods::xCheckReservedLock>,
    .xFileControl = Forward<&sqlite3_io_methods::xFileControl>,
    .xSectorSize = Forward<&sqlite3_io_methods::xSectorSize>,
    .xDeviceCharacteristics = Forward<&sqlite3_io_methods::xDeviceCharacteristics>};

}  // namespace

bool IsSoundPage(std::string_view page, uint32_t number) {
  return page.size() == kPageBytes && page.ends_with(core::BytesOf(PageChecksum(page, number)));
}

CheckedVfs::CheckedVfs(const char* base)
    : sqlite3_vfs(*sqlite3_vfs_find(base)),
      base_(sqlite3_vfs_find(base)),
      name_(fmt::format("checked-{}", fmt::ptr(this))) {
  zName = name_.c_str();
  szOsFile += sizeof(CheckedFile);
  xOpen = Open;
  sqlite3_vfs_register(this, /*makeDflt=*/0);
}

int CheckedVfs::Open(sqlite3_vfs* vfs, const char* name, sqlite3_file* file, int flags,
                     int* granted) {
  sqlite3_vfs* base = static_cast<CheckedVfs*>(vfs)->base_;
  auto* self = new (file) CheckedFile{{nullptr},
                                      /*is_database=*/(flags & SQLITE_OPEN_MAIN_DB) != 0,
                                      /*is_log=*/(flags & SQLITE_OPEN_WAL) != 0};
  const int code = base->xOpen(base, name, self->below(), flags, granted);
  if (code == SQLITE_OK) self->pMethods = &kCheckedMethods;
  return code;
}

}  // namespace gradus::store
