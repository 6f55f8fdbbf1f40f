// The parts of a session's spec that are messages of their own, to and from the wire.
#pragma once

#include <google/protobuf/duration.pb.h>

#include "gradus/server/session/policy.h"
#include "gradus/v1/session.pb.h"

namespace gradus::rpc {

session::Micros FromProto(const google::protobuf::Duration& duration);
core::StopRules FromProto(const v1::StopRules& stop);
core::Schedule FromProto(const v1::Schedule& schedule);
core::Clipping FromProto(const v1::Clipping& clipping);
core::Group FromProto(const v1::Group& group);
session::Workers FromProto(const v1::Workers& workers);  // With its defaults.

void ToProto(const core::StopRules& stop, v1::StopRules& out);
void ToProto(const core::Schedule& schedule, v1::Schedule& out);
void ToProto(const core::Clipping& clipping, v1::Clipping& out);
void ToProto(const core::Group& group, v1::Group& out);
void ToProto(const session::Workers& workers, v1::Workers& out);

}  // namespace gradus::rpc
