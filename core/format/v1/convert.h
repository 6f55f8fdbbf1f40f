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

}  // namespace gradus::format1
