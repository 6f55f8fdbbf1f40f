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
absl::Status CheckRequestId(const std::string& request_id, std::string_view field = "request_id");

using Created = async::Task<absl::StatusOr<SessionTable::Handle>>;

Created Create(SessionTable& table, const Creation& creation);
// `timeline` is the parent's.
Created Fork(SessionTable& table, const Timeline& timeline, std::optional<uint64_t> at_step,
             const NewSession& name, Edit edit);

// It gives the records of a past in turn, and nothing after the last.
using NextRecord =
    absl::FunctionRef<async::Task<absl::StatusOr<std::optional<store::NamedRecord>>>()>;

// `source` gives the snapshot of an export, and must not block. `next` is called only if records
// follow that.
Created Import(SessionTable& table, const NewSession& name, const core::ByteSource& source,
               NextRecord next);

}  // namespace gradus::session
