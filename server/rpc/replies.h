// What the server tells its clients, as messages.
#pragma once

#include "gradus/server/session/session_table.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

v1::Want ToProto(core::Want want);
void ToProto(const core::Progress& progress, v1::Progress& out);
void ToProto(const session::Info& info, v1::Session& out);
absl::Status Describe(session::Session& session, v1::Session& out);

}  // namespace gradus::rpc
