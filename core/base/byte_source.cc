#include "gradus/core/base/byte_source.h"

#include <utility>

namespace gradus::core {

ByteSource FromPieces(std::function<absl::StatusOr<std::string>()> next_piece) {
  return [next_piece = std::move(next_piece), piece = std::string(),
          used = size_t{0}](std::span<char> out) mutable -> absl::StatusOr<size_t> {
    size_t filled = 0;
    while (filled < out.size()) {
      if (used == piece.size()) {
        GRADUS_ASSIGN_OR_RETURN(piece, next_piece());
        used = 0;
        if (piece.empty()) break;
      }
      const size_t copied = piece.copy(out.data() + filled, out.size() - filled, used);
      used += copied;
      filled += copied;
    }
    return filled;
  };
}

ByteSource FromString(std::string bytes) {
  return FromPieces([bytes = std::move(bytes)]() mutable { return std::exchange(bytes, ""); });
}

void ByteQueue::Add(std::string_view bytes) {
  // malloc maps a block of this size by itself, so it takes memory only as it is filled, and goes
  // back to the system as soon as it has been read. The first block is only as large as it must be.
  constexpr size_t kBlockBytes = size_t{16} << 20;
  if (bytes.empty()) return;
  if (blocks_.empty() || blocks_.back().size() + bytes.size() > kBlockBytes) {
    blocks_.emplace_back();
    if (blocks_.size() > 1) blocks_.back().reserve(kBlockBytes);
  }
  blocks_.back() += bytes;
}

ByteSource ByteQueue::Source() {
  return FromPieces([this]() -> absl::StatusOr<std::string> {
    if (blocks_.empty()) return "";
    std::string block = std::move(blocks_.front());
    blocks_.pop_front();
    return block;
  });
}

bool Pieces::Next(std::string& out) {
  out.clear();
  while (!parts_.empty() && out.size() < size_) {
    const std::string_view taken = parts_.front().substr(used_, size_ - out.size());
    out += taken;
    used_ += taken.size();
    if (used_ < parts_.front().size()) break;
    parts_ = parts_.subspan(1);
    used_ = 0;
  }
  return !out.empty();
}

absl::Status ReadExactly(const ByteSource& source, std::span<char> out) {
  GRADUS_ASSIGN_OR_RETURN(const size_t count, source(out));
  return count == out.size() ? absl::OkStatus() : Damaged("it is cut short");
}

absl::Status CheckAtEnd(const ByteSource& source) {
  char extra = 0;
  GRADUS_ASSIGN_OR_RETURN(const size_t count, source({&extra, 1}));
  return count == 0 ? absl::OkStatus() : Damaged("more follows its end");
}

absl::Status Damaged(std::string_view what) {
  return Error(kDamaged, "the saved data is damaged: {}", what);
}

}  // namespace gradus::core
