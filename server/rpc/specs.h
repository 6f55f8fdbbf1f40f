// Session specs to and from the wire. Hyperparameters cross by reflection, so no method is named
// here.
#pragma once

#include <google/protobuf/field_mask.pb.h>

#include "gradus/core/base/error.h"
#include "gradus/server/session/info.h"
#include "gradus/v1/session.pb.h"

namespace gradus::rpc {

// Refuses a field that this release does not know, at any depth: it would be ignored in silence.
absl::Status CheckKnownFields(const google::protobuf::Message& message);

absl::StatusOr<session::Settings> FromProto(const v1::SessionSpec& spec);
v1::SessionSpec ToProto(const session::Settings& settings);

// `current` with the masked paths of `changes`; with an empty mask, with each leaf that is set
// there.
absl::StatusOr<session::Settings> Merge(const session::Settings& current,
                                        const v1::SessionSpec& changes,
                                        google::protobuf::FieldMask mask);

}  // namespace gradus::rpc
