#include "gradus/server/rpc/specs.h"

#include <google/protobuf/util/field_mask_util.h>
#include <google/protobuf/util/time_util.h>

#include "gradus/server/rpc/settings_parts.h"
#include "gradus/server/rpc/vectors.h"
#include "gradus/v1/step.pb.h"

namespace gradus::rpc {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::util::FieldMaskUtil;
using google::protobuf::util::TimeUtil;

std::vector<const FieldDescriptor*> SetFields(const Message& message) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

const Message& Child(const Message& message, const FieldDescriptor* field) {
  return message.GetReflection()->GetMessage(message, field);
}

double GetNumber(const Message& message, const FieldDescriptor* field) {
  const auto* reflection = message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection->GetBool(message, field) ? 1 : 0;
    case FieldDescriptor::CPPTYPE_UINT32:
      return reflection->GetUInt32(message, field);
    default:
      return reflection->GetDouble(message, field);
  }
}

void SetNumber(Message& message, const FieldDescriptor* field, double value) {
  const auto* reflection = message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      reflection->SetBool(&message, field, value != 0);
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      reflection->SetUInt32(&message, field, static_cast<uint32_t>(value));
      break;
    default:
      reflection->SetDouble(&message, field, value);
  }
}

// A list, a vector or a duration is one leaf: merging two of them would mean nothing.
void AddLeaves(const Message& message, const std::string& prefix,
               google::protobuf::FieldMask& mask) {
  for (const FieldDescriptor* field : SetFields(message)) {
    const auto* type = field->message_type();
    if (type == nullptr || field->is_repeated() || type == v1::Vector::descriptor() ||
        type == google::protobuf::Duration::descriptor()) {
      mask.add_paths(prefix + field->name());
    } else {
      AddLeaves(Child(message, field), prefix + field->name() + ".", mask);
    }
  }
}

absl::StatusOr<core::Vector> BoundFrom(const v1::Vector& side, std::string_view field) {
  GRADUS_ASSIGN_OR_RETURN(const core::Vector vector, FromProto(side, field));
  return vector.As(core::DataType::kFloat64);
}

}  // namespace

absl::Status CheckKnownFields(const Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (!unknown.empty()) {
    return core::Error(core::kBadRequest, "{} has field number {}, which release {} does not know",
                       message.GetDescriptor()->name(), unknown.field(0).number(), GRADUS_VERSION);
  }
  for (const FieldDescriptor* field : SetFields(message)) {
    // The steps of a batch are checked one by one, so that each fails alone.
    if (field->message_type() == nullptr || field->message_type() == v1::StepRequest::descriptor())
      continue;
    if (!field->is_repeated()) GRADUS_RETURN_IF_ERROR(CheckKnownFields(Child(message, field)));
    for (int i = 0; field->is_repeated() && i < message.GetReflection()->FieldSize(message, field);
         ++i) {
      GRADUS_RETURN_IF_ERROR(
          CheckKnownFields(message.GetReflection()->GetRepeatedMessage(message, field, i)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<session::Settings> FromProto(const v1::SessionSpec& spec) {
  const auto kind = SetFields(spec.method());
  if (kind.empty()) {
    return core::Error(core::kBadSetting,
                       "spec.method is unset; choose one, such as adam or lbfgs");
  }
  session::Settings settings{.policy = {.ephemeral = spec.ephemeral()}};
  core::Spec& out = settings.spec;
  out.method = kind[0]->name();
  const Message& table = Child(spec.method(), kind[0]);
  for (const FieldDescriptor* field : SetFields(table)) {
    out.hyperparameters.Set(field->name(), GetNumber(table, field));
  }
  if (static_cast<unsigned>(spec.data_type()) > v1::DATA_TYPE_FLOAT32) {
    return core::Error(core::kBadSetting,
                       "spec.data_type is {}; the state must be FLOAT64 or FLOAT32",
                       static_cast<int>(spec.data_type()));
  }
  if (spec.data_type() == v1::DATA_TYPE_FLOAT32) out.data_type = core::DataType::kFloat32;
  out.stop = FromProto(spec.stop());
  out.schedule = FromProto(spec.schedule());
  out.clipping = FromProto(spec.clipping());
  out.row_size = spec.row_size();
  for (const v1::Group& group : spec.groups()) out.groups.push_back(FromProto(group));
  GRADUS_ASSIGN_OR_RETURN(out.bounds.lower, BoundFrom(spec.bounds().lower(), "bounds.lower"));
  GRADUS_ASSIGN_OR_RETURN(out.bounds.upper, BoundFrom(spec.bounds().upper(), "bounds.upper"));
  if (spec.has_ttl()) settings.policy.ttl = FromProto(spec.ttl());
  if (spec.has_workers()) settings.policy.workers = FromProto(spec.workers());
  return settings;
}

v1::SessionSpec ToProto(const session::Settings& settings) {
  const core::Spec& spec = settings.spec;
  v1::SessionSpec out;
  Message& table = *v1::Method::GetReflection()->MutableMessage(
      out.mutable_method(), v1::Method::descriptor()->FindFieldByName(spec.method));
  for (const auto& [name, value] : spec.hyperparameters) {
    SetNumber(table, table.GetDescriptor()->FindFieldByName(name), value);
  }
  out.set_data_type(ToProto(spec.data_type));

  if (spec.stop != core::StopRules{}) ToProto(spec.stop, *out.mutable_stop());
  if (spec.schedule != core::Schedule{}) ToProto(spec.schedule, *out.mutable_schedule());
  if (spec.clipping != core::Clipping{}) ToProto(spec.clipping, *out.mutable_clipping());
  for (const core::Group& group : spec.groups) ToProto(group, *out.add_groups());
  if (settings.policy.workers) ToProto(*settings.policy.workers, *out.mutable_workers());
  out.set_row_size(spec.row_size);
  if (!spec.bounds.lower.empty())
    ToProto(spec.bounds.lower, kValues, *out.mutable_bounds()->mutable_lower());
  if (!spec.bounds.upper.empty())
    ToProto(spec.bounds.upper, kValues, *out.mutable_bounds()->mutable_upper());
  out.set_ephemeral(settings.policy.ephemeral);
  if (settings.policy.ttl)
    *out.mutable_ttl() = TimeUtil::MicrosecondsToDuration(*settings.policy.ttl);
  return out;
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
  v1::SessionSpec merged = ToProto(current);
  if (mask.paths().empty()) {
    AddLeaves(changes, "", mask);
    // For a choice that has no leaf, such as another kind of method. The mask then redoes the
    // leaves.
    merged.MergeFrom(changes);
  }
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(changes, mask, options, &merged);
  return FromProto(merged);
}

}  // namespace gradus::rpc
