// A run as a snapshot, and a snapshot as a file. Optimizer::Save and the server's exports both
// write such files.

#pragma once

#include "gradus/core/format/record.h"
#include "gradus/core/run.h"

namespace gradus::format {

inline constexpr uint32_t kFormatVersion = 2;

// An export begins with this many bytes, which say what it is and give its version.
inline constexpr size_t kSignatureBytes = 12;

void WriteSettings(const core::Spec& spec, Encoder& encoder, proto::Settings& out);
absl::StatusOr<core::Spec> ReadSettings(const proto::Settings& settings, const Decoder& decoder);

// Makes the encoder's record a snapshot of `run`. The server adds its own part afterwards.
void WriteRun(const core::Run& run, Encoder& encoder);
absl::StatusOr<core::Run> ReadRun(const Decoder& decoder);

// Puts the signature before a snapshot's header and a checksum after it. The export is then that
// header followed by the payload.
Record ToExport(Record snapshot);

// Gives the version in the first bytes of an export, if it is one that this release reads.
absl::StatusOr<uint32_t> CheckSignature(std::string_view signature);

// Reads an export to its end. One in format 1 is converted to a snapshot in today's format.
absl::StatusOr<Decoder> ReadExport(const core::ByteSource& source);

// How much of an export comes before the records of its past, as far as its `start` shows: ask
// again with that much, until the answer stays the same. It gives SIZE_MAX if there are no such
// records.
size_t SnapshotBytes(std::string_view start);

}  // namespace gradus::format
