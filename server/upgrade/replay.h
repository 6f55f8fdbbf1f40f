#pragma once

#include <absl/functional/function_ref.h>

#include "gradus/server/session/state/session_state.h"
#include "gradus/server/upgrade/old_tables.h"

namespace gradus::upgrade {

// Gives a session of format 1 as it stands at its head. It reads the snapshot and computes each log
// entry again, and checks every result against the digest that 0.1 logged. It calls `on_entry`
// after each.
absl::StatusOr<session::SessionState> ReplaySession(store::Sql& sql, const OldHead& head,
                                                    absl::FunctionRef<void()> on_entry);

}  // namespace gradus::upgrade
