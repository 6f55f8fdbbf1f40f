// A step or an update as the log holds it: its inputs, and a digest of what they gave.
#pragma once

#include "gradus/server/session/ledger.h"

namespace gradus::session {

core::Record WriteEntry(const Ledger& ledger, const Pending& pending, Micros time);

// Computes the entry again and applies it. A result with other bits is refused, since carrying on
// from it would be silent corruption.
absl::Status ReplayEntry(core::Reader& reader, Ledger& ledger);

}  // namespace gradus::session
