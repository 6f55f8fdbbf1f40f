// Settings and results, to and from the API's messages.
#pragma once

#include <google/protobuf/field_mask.pb.h>

#include "gradus/server/rpc/convert/vectors.h"
#include "gradus/server/session/session.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {

// Refuses a field that this release does not know, at any depth, since it would be ignored in
// silence.
absl::Status CheckKnownFields(const google::protobuf::Message& message);

// It leaves out the bounds and the scales, which may be large and so travel apart.
absl::StatusOr<session::Settings> FromProto(const v1::SessionSpec& spec);

// The vectors among the settings that a request has set.
struct VectorChanges {
  std::optional<core::Vector> lower;
  std::optional<core::Vector> upper;
  std::optional<core::Vector> scales;
};

// Gives `current` with the masked paths of `changes` and `vectors`. An empty mask stands for each
// leaf that is set there.
absl::StatusOr<session::Settings> Merge(const session::Settings& current,
                                        const v1::SessionSpec& changes,
                                        const VectorChanges& vectors,
                                        google::protobuf::FieldMask mask);

v1::Want ToProto(core::Want want);
// Gives the point that must still be put in the response, if there is one that `format` can hold.
std::optional<core::Vector> ToProtoWithoutPoint(const session::StepResult& result,
                                                WireFormat format, v1::StepResponse& response);

}  // namespace gradus::rpc
