// Stored data is read through these, so that a large vector goes straight to where it will live.

#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>

#include "gradus/core/base/error.h"

namespace gradus::core {

// Fills the span with the next bytes, and gives their count. It is short only at the end of the
// input.
using ByteSource = std::function<absl::StatusOr<size_t>(std::span<char>)>;

// The bytes of the pieces that `next_piece` gives in turn. An empty piece ends the input.
ByteSource FromPieces(std::function<absl::StatusOr<std::string>()> next_piece);
ByteSource FromString(std::string bytes);

// Gathers bytes whose total is not known in advance. None is moved as more come, and the memory is
// given back as they are read.
class ByteQueue {
 public:
  void Add(std::string_view bytes);
  // The queue must outlive the source.
  ByteSource Source();

 private:
  std::deque<std::string> blocks_;
};

// Cuts the bytes of `parts`, which must outlive this, into pieces of one size.
class Pieces {
 public:
  Pieces(std::span<const std::string_view> parts, size_t size) : parts_(parts), size_(size) {}

  // Puts the next piece in `out`, or gives false after the last, which alone may be shorter.
  bool Next(std::string& out);

 private:
  std::span<const std::string_view> parts_;
  size_t size_;
  size_t used_ = 0;  // It counts the bytes of the first part that have been given.
};

// These report an input that is too short, or too long, as damage.
absl::Status ReadExactly(const ByteSource& source, std::span<char> out);
absl::Status CheckAtEnd(const ByteSource& source);

// DATA_LOSS, with `what` as the end of the sentence.
absl::Status Damaged(std::string_view what);

}  // namespace gradus::core
