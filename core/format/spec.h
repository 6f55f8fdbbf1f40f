// A spec as the API's SessionSpec, which is how it is stored too. Methods and hyperparameters are
// found by reflection, and most other settings through GRADUS_FIELDS, so none is named here.

#pragma once

#include <string>

#include "gradus/core/format/messages.h"
#include "gradus/core/spec.h"
#include "gradus/v1/session.pb.h"

namespace gradus::format {

// Gives the text as it is if it is UTF-8, as a protobuf string must be, and otherwise with escapes.
std::string AsUtf8(const std::string& text);

v1::DataType ToProto(core::DataType type);

// These two leave out the bounds, which may be too large for a message, and the server's settings.
// ToProto needs a resolved spec, whose names are all in the API.
void ToProto(const core::Spec& spec, v1::SessionSpec& out);
absl::StatusOr<core::Spec> FromProto(const v1::SessionSpec& spec);

// A short text for one field of a spec. Equal settings have the same text in every release, so it
// can be stored and compared later.
std::string DescribeSetting(const v1::SessionSpec& spec, const FieldDescriptor* field);

}  // namespace gradus::format
