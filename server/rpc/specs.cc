#include "gradus/server/rpc/specs.h"

#include <google/protobuf/util/field_mask_util.h>
#include <google/protobuf/util/time_util.h>

#include "gradus/server/rpc/vectors.h"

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

// A vector or a duration is one leaf: merging two of them would mean nothing.
void AddLeaves(const Message& message, const std::string& prefix,
               google::protobuf::FieldMask& mask) {
  for (const FieldDescriptor* field : SetFields(message)) {
    const auto* type = field->message_type();
    if (type == nullptr || type == v1::Vector::descriptor() ||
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
    if (field->message_type() != nullptr && !field->is_repeated()) {
      GRADUS_RETURN_IF_ERROR(CheckKnownFields(Child(message, field)));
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
  session::Settings settings{.keeping = {.ephemeral = spec.ephemeral()}};
  core::Spec& out = settings.spec;
  out.method = kind[0]->name();
  const Message& table = Child(spec.method(), kind[0]);
  for (const FieldDescriptor* field : SetFields(table)) {
    out.hyperparameters.Set(field->name(), GetNumber(table, field));
  }
  GRADUS_ASSIGN_OR_RETURN(const WireFormat type, FromProto(spec.data_type(), "spec.data_type"));
  out.data_type = type.value_or(core::DataType::kFloat64);

  const v1::StopRules& stop = spec.stop();
  if (stop.has_gradient_tolerance()) out.stop.gradient_tolerance = stop.gradient_tolerance();
  if (stop.has_value_tolerance()) out.stop.value_tolerance = stop.value_tolerance();
  if (stop.has_max_steps()) out.stop.max_steps = stop.max_steps();
  GRADUS_ASSIGN_OR_RETURN(out.bounds.lower, BoundFrom(spec.bounds().lower(), "bounds.lower"));
  GRADUS_ASSIGN_OR_RETURN(out.bounds.upper, BoundFrom(spec.bounds().upper(), "bounds.upper"));
  if (spec.has_ttl()) {
    const int64_t seconds = std::clamp(spec.ttl().seconds(), TimeUtil::kDurationMinSeconds,
                                       TimeUtil::kDurationMaxSeconds);
    settings.keeping.ttl = seconds * 1'000'000 + spec.ttl().nanos() / 1000;
  }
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

  const core::StopRules& stop = spec.stop;
  if (stop.gradient_tolerance) out.mutable_stop()->set_gradient_tolerance(*stop.gradient_tolerance);
  if (stop.value_tolerance) out.mutable_stop()->set_value_tolerance(*stop.value_tolerance);
  if (stop.max_steps) out.mutable_stop()->set_max_steps(*stop.max_steps);
  if (!spec.bounds.lower.empty())
    ToProto(spec.bounds.lower, {}, *out.mutable_bounds()->mutable_lower());
  if (!spec.bounds.upper.empty())
    ToProto(spec.bounds.upper, {}, *out.mutable_bounds()->mutable_upper());
  out.set_ephemeral(settings.keeping.ephemeral);
  if (settings.keeping.ttl)
    *out.mutable_ttl() = TimeUtil::MicrosecondsToDuration(*settings.keeping.ttl);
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
    // Another kind of method must be refused, even if it has no leaf set.
    merged.mutable_method()->MergeFrom(changes.method());
  }
  FieldMaskUtil::MergeOptions options;
  options.set_replace_message_fields(true);
  options.set_replace_repeated_fields(true);
  FieldMaskUtil::MergeMessageTo(changes, mask, options, &merged);
  return FromProto(merged);
}

}  // namespace gradus::rpc
