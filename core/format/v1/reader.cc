#include "gradus/core/format/v1/reader.h"

#include <functional>

namespace gradus::format1 {

Reader::Reader(core::ByteSource source, std::string_view consumed) : source_(std::move(source)) {
  checksum_.Add(consumed);
}

void Reader::Get(bool& value) {
  uint8_t byte = 0;
  Get(byte);
  value = byte != 0;
}

void Reader::Get(std::string& text) {
  constexpr uint64_t kLongestText = 16 << 20;
  text.assign(Length(kLongestText), '\0');
  ReadBytes(text.data(), text.size());
}

void Reader::Get(core::Vector& vector) {
  core::DataType type{};
  Get(type);
  if (type > core::DataType::kFloat32)
    status_.Update(core::Damaged("it names an unknown data type"));
  // Untouched memory costs nothing, so a false length takes no more than the bytes that do come.
  const uint64_t size = Length(core::kMaxDimension);
  if (!status_.ok()) return;
  vector = core::Vector::Allocate(type, size);
  ReadBytes(vector.mutable_bytes(), vector.bytes().size());
  if (!status_.ok()) vector = core::Vector();
}

uint64_t Reader::Length(uint64_t most) {
  uint64_t length = 0;
  Get(length);
  if (length > most) status_.Update(core::Damaged("a length in it is impossible"));
  return status_.ok() ? length : 0;
}

void Reader::ReadBytes(char* out, size_t size) {
  if (!status_.ok() || size == 0) return;
  status_ = core::ReadExactly(source_, {out, size});
  if (status_.ok()) checksum_.Add({out, size});
}

void Reader::VerifyChecksum() {
  const uint64_t computed = checksum_.value();
  uint64_t stored = 0;
  Get(stored);
  if (stored != computed) status_.Update(core::Damaged("its checksum does not match"));
}

absl::Status Reader::Finish() { return status_.ok() ? core::CheckAtEnd(source_) : status_; }

uint64_t Fingerprint::value() const {
  uint64_t digest = core::Digest(text_);
  for (const core::Vector& vector : vectors_) digest = core::Digest(vector.bytes(), digest);
  return digest;
}

absl::StatusOr<Snapshot> ReadSnapshot(const core::ByteSource& source, std::string_view signature) {
  Snapshot snapshot;
  std::string server_state;
  Reader reader(std::cref(source), signature);
  reader(snapshot.spec, snapshot.state, server_state).VerifyChecksum();
  GRADUS_RETURN_IF_ERROR(reader.Finish());
  if (server_state.empty()) return snapshot;
  GRADUS_RETURN_IF_ERROR(
      Reader(core::FromString(std::move(server_state)))(snapshot.server.emplace()).Finish());
  return snapshot;
}

}  // namespace gradus::format1
