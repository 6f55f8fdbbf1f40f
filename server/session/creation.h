// The three ways in which a session comes to be. Each is harmless to repeat with the same request
// id.
#pragma once

#include <string>

#include "gradus/server/session/session_table.h"

namespace gradus::session {

struct NewSession {
  std::string tenant;
  std::string id;  // Empty: pick one.
  std::string request_id;
};

struct Creation {
  NewSession name;
  Settings settings;
  core::Vector start;  // Empty: zeros.
  size_t dimension = 0;
  bool resume = false;
};

absl::StatusOr<SessionTable::Handle> Create(SessionTable& table, const Creation& creation);

absl::StatusOr<SessionTable::Handle> Fork(SessionTable& table, Session& parent,
                                          const NewSession& name, Edit edit);

absl::StatusOr<SessionTable::Handle> Import(SessionTable& table, const NewSession& name,
                                            const core::Reader::Source& source);

}  // namespace gradus::session
