#include "gradus/core/record.h"

#include <algorithm>

#include "gradus/core/digest.h"

namespace gradus::core {

void Record::Put(const std::string& text) {
  Put(uint64_t{text.size()});
  text_ += text;
}

void Record::Put(const Vector& vector) {
  (*this)(vector.type(), uint64_t{vector.size()});
  if (!vector.empty()) vectors_.emplace_back(text_.size(), vector);
}

void Record::Seal() {
  RunningDigest checksum;
  for (const std::string_view part : Parts()) checksum.Add(part);
  Put(checksum.value());
}

size_t Record::size() const {
  size_t total = text_.size();
  for (const auto& [place, vector] : vectors_) total += vector.bytes().size();
  return total;
}

uint64_t Record::Fingerprint() const {
  uint64_t digest = Digest(text_);
  for (const auto& [place, vector] : vectors_) digest = Digest(vector.bytes(), digest);
  return digest;
}

std::vector<std::string_view> Record::Parts() const {
  const std::string_view text = text_;
  std::vector<std::string_view> parts;
  size_t done = 0;
  for (const auto& [place, vector] : vectors_) {
    parts.push_back(text.substr(done, place - done));
    parts.push_back(vector.bytes());
    done = place;
  }
  parts.push_back(text.substr(done));
  return parts;
}

std::string Record::Copy(size_t offset, size_t most) const {
  std::string bytes;
  bytes.reserve(std::min(most, size() - offset));
  for (const std::string_view part : Parts()) {
    const size_t skipped = std::min(offset, part.size());
    offset -= skipped;
    bytes += part.substr(skipped, most - bytes.size());
  }
  return bytes;
}

}  // namespace gradus::core
