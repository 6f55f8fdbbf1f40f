#include "gradus/server/rpc/convert/messages.h"

#include <google/protobuf/util/field_mask_util.h>

#include "gradus/core/format/spec.h"

namespace gradus::rpc {
namespace {

using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;

// A list or a duration is one leaf, since merging two of them would mean nothing.
void AddLeaves(const Message& message, const std::string& prefix,
               google::protobuf::FieldMask& mask) {
  for (const auto* field : format::SetFields(message)) {
    const auto* type = field->message_type();
    const std::string path = prefix + std::string(field->name());
    if (type == nullptr || field->is_repeated() ||
        type == google::protobuf::Duration::descriptor()) {
      mask.add_paths(path);
    } else {
      AddLeaves(message.GetReflection()->GetMessage(message, field), path + ".", mask);
    }
  }
}

bool Covers(const google::protobuf::FieldMask& mask, const std::string& field) {
  return std::ranges::any_of(mask.paths(), [&](const std::string& path) {
    return field.starts_with(path) || path.starts_with(field);
  });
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
  return settings;
}

absl::StatusOr<session::Settings> Merge(const session::Settings& current,
                                        const v1::SessionSpec& changes,
                                        const VectorChanges& vectors,
                                        google::protobuf::FieldMask mask) {
  for (const std::string& path : mask.paths()) {
    if (!FieldMaskUtil::IsValidPath<v1::SessionSpec>(path)) {
      return core::Error(core::kBadRequest,
                         "update_mask has {}, which is not a path in SessionSpec such as "
                         "\"stop.max_steps\"",
                         core::Quote(path));
    }
  }
  const auto choose = [&](const std::string& field, const core::Vector& in_force,
                          const std::optional<core::Vector>& given) {
    const bool is_changed = mask.paths().empty() ? given.has_value() : Covers(mask, field);
    return is_changed ? given.value_or(core::Vector()) : in_force;
  };
  const core::Bounds box{choose("bounds.lower", current.spec.bounds.lower, vectors.lower),
                         choose("bounds.upper", current.spec.bounds.upper, vectors.upper)};
  const core::Vector scales = choose("scales", current.spec.scales, vectors.scales);

  v1::SessionSpec merged = session::ToProtoWithoutVectors(current.spec, current.policy);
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
  GRADUS_ASSIGN_OR_RETURN(session::Settings settings, FromProto(merged));
  settings.spec.bounds = box;
  settings.spec.scales = scales;
  return settings;
}

// The API's enums are core's, after a zero that means unset.
v1::Want ToProto(core::Want want) { return static_cast<v1::Want>(1 + static_cast<int>(want)); }

std::optional<core::Vector> ToProtoWithoutPoint(const session::StepResult& result,
                                                WireFormat format, v1::StepResponse& response) {
  format::ToMessage(result.progress, *response.mutable_progress());
  response.set_replayed(result.replayed);
  response.set_round_open(result.round_open);
  if (!result.progress.running()) return std::nullopt;
  response.mutable_next()->set_step(result.progress.steps + 1);
  response.mutable_next()->set_want(ToProto(result.want));
  absl::StatusOr<core::Vector> point = RoundForWire(result.next, format);
  if (!point.ok()) return std::nullopt;
  return *std::move(point);
}

}  // namespace gradus::rpc
