// The three ways in which a session comes to be. Each is harmless to repeat with the same request
// id.
#pragma once

#include "gradus/server/session/session_table.h"

namespace gradus::session {

struct NewSession {
  std::string tenant;
  std::string id;  // If it is empty, the server picks one.
  std::string request_id;
};

struct Creation {
  NewSession name;
  Settings settings;
  core::Vector start;  // If it is empty, the session starts at zero.
  size_t dimension = 0;
  bool resume = false;
};

absl::Status CheckDimension(const Limits& limits, size_t dimension);

using Created = async::Task<absl::StatusOr<SessionTable::Handle>>;

Created Create(SessionTable& table, const Creation& creation);
Created Fork(SessionTable& table, Session& parent, std::string_view parent_uid,
             const NewSession& name, Edit edit);
// `source` gives an export, and must not block.
Created Import(SessionTable& table, const NewSession& name, const core::ByteSource& source);

}  // namespace gradus::session
