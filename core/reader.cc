#include "gradus/core/reader.h"

#include <algorithm>

#include "gradus/core/run.h"

namespace gradus::core {

void Reader::Get(bool& value) {
  uint8_t byte = 0;
  Get(byte);
  value = byte != 0;
}

void Reader::Get(std::string& text) {
  constexpr uint64_t kLongestText = 16 << 20;
  text.assign(Length(kLongestText), '\0');
  Take(text.data(), text.size());
}

void Reader::Get(Vector& vector) {
  DataType type{};
  Get(type);
  if (type > DataType::kFloat32) Fail("it names an unknown data type");
  // Untouched memory costs nothing, so a false length takes no more than the bytes that do come.
  const uint64_t size = Length(kMaxDimension);
  vector = status_.ok() ? Vector::Allocate(type, size) : Vector();
  Take(vector.mutable_bytes(), vector.bytes().size());
  if (!status_.ok()) vector = Vector();
}

uint64_t Reader::Length(uint64_t most) {
  uint64_t length = 0;
  Get(length);
  if (length > most) Fail("a length in it is impossible");
  return status_.ok() ? length : 0;
}

void Reader::CheckSeal() {
  const uint64_t computed = checksum_.value();
  uint64_t stored = 0;
  Get(stored);
  if (stored != computed) Fail("its checksum does not match");
}

absl::Status Reader::Finish() {
  if (status_.ok() && (used_ < piece_.size() || Refill())) Fail("more follows its end");
  return status_;
}

void Reader::Take(char* out, size_t size) {
  while (size > 0 && status_.ok()) {
    if (used_ == piece_.size() && !Refill()) {
      Fail("it is cut short");
      return;
    }
    const size_t copied = piece_.copy(out, size, used_);
    checksum_.Add({out, copied});
    used_ += copied;
    out += copied;
    size -= copied;
  }
}

bool Reader::Refill() {
  if (!source_) return false;
  absl::StatusOr<std::string> piece = source_();
  status_.Update(piece.status());
  piece_ = std::move(piece).value_or("");
  used_ = 0;
  return !piece_.empty();
}

void Reader::Fail(std::string_view what) {
  status_.Update(Error(kDamaged, "the saved data is damaged: {}", what));
}

}  // namespace gradus::core
