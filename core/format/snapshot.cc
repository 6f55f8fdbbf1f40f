#include "gradus/core/format/snapshot.h"

#include <cstring>

#include "gradus/core/base/digest.h"
#include "gradus/core/format/spec.h"
#include "gradus/core/format/v1/convert.h"

namespace gradus::format {
namespace {

// A transfer in text mode changes the line ending, and so is noticed at once.
constexpr std::string_view kMagic = "GRADUS\r\n";

// The largest real header, with the receipts of 1,000 workers, has about 2 MB.
constexpr uint32_t kLongestHeader = 16 << 20;

// Reads `size` more bytes onto the end of `bytes`.
absl::Status ReadMore(const core::ByteSource& source, size_t size, std::string& bytes) {
  bytes.resize(bytes.size() + size);
  return core::ReadExactly(source, std::span(bytes).last(size));
}

template <class T>
T NumberAtEnd(std::string_view bytes) {
  T number = 0;
  std::memcpy(&number, bytes.data() + bytes.size() - sizeof number, sizeof number);
  return number;
}

}  // namespace

void WriteSettings(const core::Spec& spec, Encoder& encoder, proto::Settings& out) {
  ToProto(spec, *out.mutable_spec());
  if (spec.bounds.any()) encoder.Write(spec.bounds, *out.mutable_bounds());
  out.set_scales(encoder.table().Add(spec.scales));
}

absl::StatusOr<core::Spec> ReadSettings(const proto::Settings& settings, const Decoder& decoder) {
  GRADUS_ASSIGN_OR_RETURN(core::Spec spec, FromProto(settings.spec()));
  decoder.reader().Read(settings.bounds(), spec.bounds);
  spec.scales = decoder.reader().VectorAt(settings.scales());
  return spec;
}

void WriteRun(const core::Run& run, Encoder& encoder) {
  proto::Snapshot& snapshot = Choose(encoder.header(), &proto::Header::set_allocated_snapshot);
  WriteSettings(run.spec(), encoder, *snapshot.mutable_settings());
  encoder.Write(run.state(), *snapshot.mutable_state());
}

absl::StatusOr<core::Run> ReadRun(const Decoder& decoder) {
  if (!decoder.header().has_snapshot()) return core::Damaged("it holds no snapshot");
  const proto::Snapshot& snapshot = decoder.header().snapshot();
  GRADUS_ASSIGN_OR_RETURN(const core::Spec spec, ReadSettings(snapshot.settings(), decoder));
  return core::Run::Restore(spec, decoder.reader().Read<core::State>(snapshot.state()));
}

Record ToExport(Record snapshot) {
  std::string front(kMagic);
  front += core::BytesOf(kFormatVersion);
  front += core::BytesOf(static_cast<uint32_t>(snapshot.header.size()));
  front += snapshot.header;
  front += core::BytesOf(core::Digest(front));
  snapshot.header = std::move(front);
  return snapshot;
}

absl::StatusOr<uint32_t> CheckSignature(std::string_view signature) {
  if (signature.size() < kSignatureBytes || !signature.starts_with(kMagic))
    return core::Error(core::kDamaged, "this is not a Gradus export: its start is wrong");
  const auto version = NumberAtEnd<uint32_t>(signature.substr(0, kSignatureBytes));
  if (version >= 1 && version <= kFormatVersion) return version;
  return core::Error(core::kOtherRelease,
                     "the data has format version {} and this release reads up to version {}: it "
                     "comes from a newer release, or is damaged",
                     version, kFormatVersion);
}

size_t SnapshotBytes(std::string_view start) {
  constexpr size_t kBeforeHeader = kSignatureBytes + sizeof(uint32_t);
  if (start.size() < kBeforeHeader) return kBeforeHeader;
  const auto length = NumberAtEnd<uint32_t>(start.substr(0, kBeforeHeader));
  if (CheckSignature(start).value_or(1) == 1 || length > kLongestHeader) return SIZE_MAX;
  const size_t before_payload = kBeforeHeader + length + sizeof(uint64_t);
  if (start.size() < before_payload) return before_payload;
  const OnArena<proto::Header> header;
  const bool has_past = header->ParseFromArray(&start[kBeforeHeader], static_cast<int>(length)) &&
                        header->past_follows();
  return has_past ? before_payload + PayloadBytes(*header) : SIZE_MAX;
}

absl::StatusOr<Decoder> ReadExport(const core::ByteSource& source) {
  std::string front;
  GRADUS_RETURN_IF_ERROR(ReadMore(source, kSignatureBytes, front));
  GRADUS_ASSIGN_OR_RETURN(const uint32_t version, CheckSignature(front));
  if (version == 1) {
    GRADUS_ASSIGN_OR_RETURN(const format1::Snapshot old, format1::ReadSnapshot(source, front));
    return format1::ConvertSnapshot(old);
  }

  GRADUS_RETURN_IF_ERROR(ReadMore(source, sizeof(uint32_t), front));
  const auto length = NumberAtEnd<uint32_t>(front);
  if (length > kLongestHeader) return core::Damaged("the length of its header is impossible");
  const size_t header_start = front.size();
  GRADUS_RETURN_IF_ERROR(ReadMore(source, length, front));
  const uint64_t checksum = core::Digest(front);
  GRADUS_RETURN_IF_ERROR(ReadMore(source, sizeof checksum, front));
  if (NumberAtEnd<uint64_t>(front) != checksum) return core::Damaged("its checksum does not match");
  return Decoder::Read(std::string_view(front).substr(header_start, length), source);
}

}  // namespace gradus::format
