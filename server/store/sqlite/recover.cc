#include "gradus/server/store/sqlite/recover.h"

#include <algorithm>
#include <array>
#include <set>

#include "gradus/server/store/sqlite/checked_vfs.h"
#include "gradus/server/store/store.h"

namespace gradus::store {
namespace {

// ---- SQLite's cells, as https://www.sqlite.org/fileformat2.html#b_tree_pages describes them.

constexpr size_t kUsableBytes = kPageBytes - kChecksumBytes;
constexpr size_t kLongestRow = size_t{64} << 20;

enum PageType : uint8_t { kInnerIndexPage = 2, kIndexLeaf = 10, kTableLeaf = 13 };

// The tables are told apart by their numbers of columns.
enum Columns : uint8_t { kIndexEntry = 2, kCounters = 3, kRecordKey = 4, kHead = 7, kRecord = 9 };

// Such a page has no type, and its first byte could be taken for one.
bool IsPointerMap(uint32_t number) { return number % (kUsableBytes / 5 + 1) == 2; }

uint64_t TakeVarint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int i = 0; !bytes.empty(); ++i) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    if (i == 8) return number << 8 | byte;
    number = number << 7 | (byte & 0x7F);
    if (byte < 0x80) break;
  }
  return number;
}

class CellRow final : public Sql::Row {
 public:
  // Gives nothing unless the front of a row has a header that accounts for exactly `size` bytes.
  static std::optional<CellRow> FromHeader(std::string_view front, size_t size) {
    CellRow row;
    std::string_view types = front;
    size_t offset = TakeVarint(types);
    if (offset > front.size() || offset < front.size() - types.size()) return std::nullopt;
    types.remove_suffix(front.size() - offset);
    while (!types.empty() && row.columns_.size() < kRecord && offset <= size) {
      constexpr std::array<size_t, kFirstBytesType> kWidths{0, 1, 2, 3, 4, 6, 8, 8};
      const uint64_t type = TakeVarint(types);
      const size_t width = type < kFirstBytesType ? kWidths[type] : (type - kFirstBytesType) / 2;
      row.columns_.push_back({type, offset, width});
      offset += width;
    }
    return types.empty() && offset == size ? std::optional(row) : std::nullopt;
  }

  size_t width() const { return columns_.size(); }

  std::optional<int64_t> Optional(int column) const override {
    const uint64_t type = columns_[column].type;
    if (type == 0 || type >= kFirstBytesType) return std::nullopt;
    const std::string digits = Bytes(column);
    if (digits.empty()) return type == kOneType ? 1 : 0;
    const size_t unused_bits = 64 - 8 * digits.size();
    return static_cast<int64_t>(BigEndian(digits) << unused_bits) >> unused_bits;
  }

  std::string Bytes(int column) const override {
    return bytes.substr(columns_[column].offset, columns_[column].width);
  }

  std::string bytes;

 private:
  static constexpr uint64_t kOneType = 9;
  static constexpr uint64_t kFirstBytesType = 12;

  struct Column {
    uint64_t type;
    size_t offset;
    size_t width;
  };

  std::vector<Column> columns_;
};

// Reads the rows of an image. It takes one call at a time.
class CellReader {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const CellRow&, bool sound_page)>;

  explicit CellReader(const PageImage& image) : image_(image), damaged_(image.DamagedFrames()) {}

  // Shows every row and index entry of the sound pages, and then all that could be a row in the
  // others.
  absl::Status ForEachRow(Visitor visit) {
    std::vector<uint32_t> damaged_numbers;
    for (uint32_t number = 1; number <= image_.page_count(); ++number) {
      GRADUS_ASSIGN_OR_RETURN(const PageImage::Page page, image_.Get(number));
      if (!page.sound) {
        damaged_numbers.push_back(number);
      } else if (!IsPointerMap(number)) {
        GRADUS_RETURN_IF_ERROR(ReadSoundPage(page.bytes, visit));
      }
    }
    for (const uint32_t number : damaged_numbers) {
      GRADUS_ASSIGN_OR_RETURN(const PageImage::Page page, image_.Get(number));
      GRADUS_RETURN_IF_ERROR(SearchDamagedPage(page.bytes, visit));
    }
    for (const PageImage::Page& page : damaged_)
      GRADUS_RETURN_IF_ERROR(SearchDamagedPage(page.bytes, visit));
    damaged_pages = damaged_numbers.size() + damaged_.size();
    return absl::OkStatus();
  }

  size_t damaged_pages = 0;

 private:
  absl::Status ReadSoundPage(std::string_view page, Visitor visit) {
    const auto type = static_cast<PageType>(page[0]);
    if (type != kTableLeaf && type != kIndexLeaf && type != kInnerIndexPage)
      return absl::OkStatus();
    const bool is_inner = type == kInnerIndexPage;
    const std::string_view offsets =
        page.substr(is_inner ? 12 : 8, 2 * BigEndian(page.substr(3, 2)));
    for (size_t i = 0; i < offsets.size(); i += 2) {
      const size_t offset = BigEndian(offsets.substr(i, 2)) + (is_inner ? 4 : 0);
      GRADUS_ASSIGN_OR_RETURN(const auto row, ReadCell(page, offset, type == kTableLeaf));
      if (row && (type == kTableLeaf || row->width() == kIndexEntry || row->width() == kRecordKey))
        GRADUS_RETURN_IF_ERROR(visit(*row, /*sound_page=*/true));
    }
    return absl::OkStatus();
  }

  // The damage may be in the page's list of cells, so every offset is tried.
  absl::Status SearchDamagedPage(std::string_view page, Visitor visit) {
    if (page.find_first_not_of('\0') == std::string_view::npos) return absl::OkStatus();
    for (size_t offset = 0; offset < kUsableBytes; ++offset) {
      GRADUS_ASSIGN_OR_RETURN(const auto row, ReadCell(page, offset, /*in_table=*/true));
      if (row) GRADUS_RETURN_IF_ERROR(visit(*row, /*sound_page=*/false));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<CellRow>> ReadCell(std::string_view page, size_t offset,
                                                  bool in_table) {
    std::string_view cell = page.substr(0, kUsableBytes).substr(std::min(offset, kUsableBytes));
    const uint64_t size = TakeVarint(cell);
    if (in_table) TakeVarint(cell);  // This is the rowid.
    // A long row keeps only its front in the page. The rest is in a chain of overflow pages.
    constexpr size_t kMostLocal = kUsableBytes - 35;
    constexpr size_t kLeastLocal = (kUsableBytes - 12) * 32 / 255 - 23;
    size_t local =
        size <= kMostLocal ? size : kLeastLocal + (size - kLeastLocal) % (kUsableBytes - 4);
    if (local > kMostLocal) local = kLeastLocal;
    if (size > kLongestRow || local > cell.size()) return std::nullopt;
    std::optional<CellRow> row = CellRow::FromHeader(cell.substr(0, local), size);
    if (!row) return row;
    row->bytes = cell.substr(0, local);
    for (uint32_t next = BigEndian(cell.substr(local, 4)); row->bytes.size() < size;) {
      if (next == 0 || next > image_.page_count()) return std::nullopt;
      GRADUS_ASSIGN_OR_RETURN(const PageImage::Page overflow, image_.Get(next));
      row->bytes += overflow.bytes.substr(4, std::min(kUsableBytes - 4, size - row->bytes.size()));
      next = BigEndian(overflow.bytes.substr(0, 4));
    }
    return row;
  }

  const PageImage& image_;
  const std::vector<PageImage::Page> damaged_;
};

// ---- The store's tables.

// All that the pages say, but for the contents of the records.
struct Survey {
  struct Records {
    uint64_t snapshot_revision = 0;
    uint64_t revision = 0;
    bool has_snapshot = false;
  };

  std::map<std::string, Head> heads;       // They are keyed by name.
  std::map<std::string, Records> records;  // They are keyed by uid.
  std::set<std::string> keys;              // The index of names has these.
  // Any other record is missed when its session is loaded, but only the index knows of these. They
  // are uids and places.
  std::set<std::pair<std::string, uint64_t>> indexed_contributions;
  std::set<std::pair<std::string, uint64_t>> contributions;
  std::optional<uint64_t> count;
  uint64_t headless_writes = UINT64_MAX;  // If their page is damaged, no note is doubted for it.
  size_t damaged_pages = 0;

  void Add(const CellRow& row, bool sound_page) {
    if (row.width() == kIndexEntry && sound_page) {
      // The other indexes are of numbers, or of uids, which have no '/'.
      if (!row.Optional(0) && row.Bytes(0).find('/') != std::string::npos)
        keys.insert(row.Bytes(0));
    } else if (row.width() == kCounters && sound_page) {
      count = row.Unsigned(1);
      headless_writes = row.Unsigned(2);
    } else if (row.width() == kHead) {
      AddHead(HeadFrom(row), sound_page);
    } else if (row.width() == kRecordKey && sound_page) {
      if (static_cast<RecordKind>(row.Unsigned(1)) == RecordKind::kContribution)
        indexed_contributions.emplace(row.Bytes(0), row.Unsigned(2));
    } else if (row.width() == kRecord && IsSoundRecord(row)) {
      const auto kind = static_cast<RecordKind>(row.Unsigned(1));
      if (kind == RecordKind::kContribution) {
        contributions.emplace(row.Bytes(0), row.Unsigned(2));
        return;
      }
      Records& found = records[row.Bytes(0)];
      found.revision = std::max(found.revision, row.Unsigned(2));
      if (kind != RecordKind::kSnapshot) return;
      found.snapshot_revision = std::max(found.snapshot_revision, row.Unsigned(2));
      found.has_snapshot = true;
    }
  }

  // A damaged frame and the older copy of its page are both read, so a name may come twice.
  void AddHead(Head head, bool sound_page) {
    if (head.uid.empty()) return;
    if (!sound_page) head.expires.reset();  // The head's checksum does not cover it.
    Head& kept = heads.try_emplace(head.name.ToKey(), head).first->second;
    if (kept.uid == head.uid ? kept.revision < head.revision : !records[kept.uid].has_snapshot)
      kept = std::move(head);
  }

  bool Has(const CommitNote& note) const {
    const auto head = heads.find(note.key);
    return note.is_delete() ||
           (head != heads.end() &&
            note.IsIn(head->second.uid, head->second.revision, headless_writes));
  }
};

absl::StatusOr<Survey> MakeSurvey(const PageImage& image) {
  Survey survey;
  CellReader reader(image);
  GRADUS_RETURN_IF_ERROR(reader.ForEachRow([&](const CellRow& row, bool sound_page) {
    survey.Add(row, sound_page);
    return absl::OkStatus();
  }));
  survey.damaged_pages = reader.damaged_pages;
  return survey;
}

// Gives every session that is known of a head, which has no summary if the session is not whole.
void CompleteHeads(const Testimony& testimony, Survey& survey, Recovery& recovery) {
  for (const auto& [key, note] : testimony.by_key) {
    const auto head = survey.heads.find(key);
    if (!survey.Has(note)) {
      // It may be the witness that has lost its end, so the records that there are stay, for
      // salvage.
      const bool keeps_uid = head != survey.heads.end() && !survey.records[note.uid].has_snapshot;
      survey.heads[key] = {.name = SessionName::FromKey(key),
                           .uid = keeps_uid ? head->second.uid : note.uid};
    } else if (note.is_delete() && head == survey.heads.end()) {
      survey.keys.erase(key);
    } else if (note.is_delete() && !survey.records[head->second.uid].has_snapshot) {
      survey.heads.erase(head);
      survey.keys.erase(key);
    }
  }

  std::erase_if(survey.keys, [&](const std::string& key) { return survey.heads.contains(key); });
  std::set<std::string> unclaimed;
  for (const auto& [uid, found] : survey.records) {
    if (found.has_snapshot) unclaimed.insert(uid);
  }
  for (const auto& [key, head] : survey.heads) unclaimed.erase(head.uid);
  // If one head is gone and one session's records have none, they belong together.
  const bool is_pair = survey.keys.size() == 1 && unclaimed.size() == 1;
  for (const std::string& key : survey.keys) {
    const SessionName name = SessionName::FromKey(key);
    survey.heads[key] = {.name = name, .uid = is_pair ? *unclaimed.begin() : UidForLost(name)};
  }

  std::set<std::string> with_damaged_rounds;
  for (const auto& indexed : survey.indexed_contributions) {
    if (!survey.contributions.contains(indexed)) with_damaged_rounds.insert(indexed.first);
  }
  for (auto& [key, head] : survey.heads) {
    const Survey::Records& found = survey.records[head.uid];
    head.snapshot_revision = found.snapshot_revision;
    if (found.revision > head.revision || with_damaged_rounds.contains(head.uid))
      head.summary.clear();
    if (!head.summary.empty()) continue;
    head.revision = found.revision;
    recovery.lost_keys.push_back(key);
  }
}

}  // namespace

absl::StatusOr<Recovery> RecoverRows(PageImage& image, const Testimony& testimony, Sql& target) {
  GRADUS_ASSIGN_OR_RETURN(Survey survey, MakeSurvey(image));
  if (testimony.last && !survey.Has(*testimony.last)) {
    // The last commit may be the one that is missing, or one that was never acknowledged.
    GRADUS_ASSIGN_OR_RETURN(PageImage longer, image.WithLastCommit());
    GRADUS_ASSIGN_OR_RETURN(Survey other, MakeSurvey(longer));
    if (other.Has(*testimony.last)) {
      image = std::move(longer);
      survey = std::move(other);
    }
  }

  Recovery recovery{.damaged_pages = survey.damaged_pages};
  CompleteHeads(testimony, survey, recovery);
  recovery.sessions = survey.heads.size();
  // One damaged page cannot have held both a session's head and its entry in the index.
  recovery.is_complete = (survey.damaged_pages <= 1 && !image.is_cut_short()) ||
                         (survey.count && *survey.count <= recovery.sessions);

  std::set<std::string> uids;
  for (const auto& [key, head] : survey.heads) {
    uids.insert(head.uid);
    GRADUS_RETURN_IF_ERROR(InsertHead(target, head));
  }
  GRADUS_RETURN_IF_ERROR(
      target.Run("UPDATE counters SET sessions = $1", {uint64_t{recovery.sessions}}));
  GRADUS_RETURN_IF_ERROR(CellReader(image).ForEachRow([&](const CellRow& row, bool /*sound*/) {
    if (row.width() != kRecord || !IsSoundRecord(row) || !uids.contains(row.Bytes(0)))
      return absl::OkStatus();
    return target.Run(
        "INSERT OR IGNORE INTO session_records VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
        {row.Bytes(0), row.Unsigned(1), row.Unsigned(2), row.Unsigned(3), row.Unsigned(4),
         row.Unsigned(5), row.Unsigned(6), row.Bytes(7), row.Bytes(8)});
  }));
  return recovery;
}

}  // namespace gradus::store
