#include "gradus/server/rpc/convert/messages.h"

#include <google/protobuf/util/field_mask_util.h>

#include "gradus/core/format/spec.h"

namespace gradus::rpc {
namespace {

using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;

// A list, a vector or a duration is one leaf, since merging two of them would mean nothing.
void AddLeaves(const Message& message, const std::string& prefix,
               google::protobuf::FieldMask& mask) {
  for (const auto* field : format::SetFields(message)) {
    const auto* type = field->message_type();
    const std::string path = prefix + std::string(field->name());
    if (type == nullptr || field->is_repeated() || type == v1::Vector::descriptor() ||
        type == google::protobuf::Duration::descriptor()) {
      mask.add_paths(path);
    } else {
      AddLeaves(message.GetReflection()->GetMessage(message, field), path + ".", mask);
    }
  }
}

absl::StatusOr<core::Vector> BoundFrom(const v1::Vector& side, std::string_view field) {
  GRADUS_ASSIGN_OR_RETURN(const core::Vector vector, FromProto(side, field));
  return vector.As(core::DataType::kFloat64);
}

v1::SessionSpec SpecToProto(const session::Settings& settings) {
  v1::SessionSpec out = session::ToProtoWithoutBounds(settings.spec, settings.policy);
  const auto& [lower, upper] = settings.spec.bounds;
  if (!lower.empty()) ToProto(lower, kValues, *out.mutable_bounds()->mutable_lower());
  if (!upper.empty()) ToProto(upper, kValues, *out.mutable_bounds()->mutable_upper());
  return out;
}

}  // namespace

absl::Status CheckKnownFields(const Message& message) {
  // The steps of a batch are checked one by one, so that each fails alone.
  const auto unknown = format::FindUnknownField(message, /*skipped=*/v1::StepRequest::descriptor());
  return unknown ? core::MakeError(core::kBadRequest, *unknown) : absl::OkStatus();
}

absl::StatusOr<session::Settings> FromProto(const v1::SessionSpec& spec) {
  session::Settings settings{.policy = format::FromMessage<session::Policy>(spec)};
  GRADUS_ASSIGN_OR_RETURN(settings.spec, format::FromProto(spec));
  core::Bounds& bounds = settings.spec.bounds;
  GRADUS_ASSIGN_OR_RETURN(bounds.lower, BoundFrom(spec.bounds().lower(), "bounds.lower"));
  GRADUS_ASSIGN_OR_RETURN(bounds.upper, BoundFrom(spec.bounds().upper(), "bounds.upper"));
  return settings;
}

absl::StatusOr<session::Settings> Merge(const session::Settings& current,
                                        const v1::SessionSpec& changes,
                                        google::protobuf::FieldMask mask) {
  for (const std::string& path : mask.paths()) {
    if (!FieldMaskUtil::IsValidPath<v1::SessionSpec>(path)) {
      return core::Error(core::kBadRequest,
                         "update_mask has {}, which is not a path in SessionSpec such as "
                         "\"stop.max_steps\"",
                         core::Quote(path));
    }
  }
  v1::SessionSpec merged = SpecToProto(current);
  if (mask.paths().empty()) {
    AddLeaves(changes, "", mask);
    // This takes over a choice that has no leaf, such as another kind of method. The mask then
    // replaces the leaves.
    merged.MergeFrom(changes);
  }
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(changes, mask, options, &merged);
  return FromProto(merged);
}

// The API's enums are core's, after a zero that means unset.
v1::Want ToProto(core::Want want) { return static_cast<v1::Want>(1 + static_cast<int>(want)); }

void ToProtoWithoutPoint(const session::StepResult& result, v1::StepResponse& response) {
  format::ToMessage(result.progress, *response.mutable_progress());
  response.set_replayed(result.replayed);
  if (!result.progress.running()) return;
  response.mutable_next()->set_step(result.next.step);
  response.mutable_next()->set_want(ToProto(result.next.requests.front().want));
}

void ToProto(const session::StepResult& result, WireFormat format, v1::StepResponse& response) {
  ToProtoWithoutPoint(result, response);
  if (response.has_next())
    ToProto(result.next.requests.front().point, format, *response.mutable_next()->mutable_point());
}

}  // namespace gradus::rpc
