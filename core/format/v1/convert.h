// Brings what release 0.1 stored into today's structs and messages.

#pragma once

#include "gradus/core/format/record.h"
#include "gradus/core/format/v1/reader.h"

namespace gradus::format1 {

// Gives a snapshot in format 2 with all that the old one has.
absl::StatusOr<format::Decoder> ConvertSnapshot(const Snapshot& old);

// Gives today's state for a run of the method `method`. Run::Restore must still check it.
absl::StatusOr<core::State> ConvertState(std::string_view method, const State& old);

// Sets the fields of `out` that are the server's settings.
void ConvertPolicy(const Policy& old, v1::SessionSpec& out);

// Of the schedule, the clipping, the groups and the workers that a session was created with, 0.1
// kept only digests. A converted origin holds each after this mark.
inline constexpr std::string_view kDigestMark = "from release 0.1 ";

// Gives the text that such an origin would hold for the setting `name`, so that a request to resume
// the session can be compared with it. `workers` has its defaults written out.
std::string DescribeAsDigest(std::string_view name, const core::Spec& spec,
                             const v1::Workers& workers);

}  // namespace gradus::format1
