#include "gradus/server/rpc/convert/incoming_step.h"

#include "gradus/core/format/spec.h"
#include "gradus/server/rpc/convert/messages.h"

namespace gradus::rpc {
namespace {

session::Contribution ContributionOf(const v1::StepRequest& request) {
  session::Contribution made{.step = request.step(),
                             .sequence = request.sequence(),
                             .waits_for_round = !request.no_wait()};
  core::Evaluation& evaluation = made.evaluation;
  evaluation.failed = request.failed();
  evaluation.note = request.note();
  if (request.has_value()) evaluation.value = request.value();
  if (request.has_learning_rate()) evaluation.learning_rate = request.learning_rate();
  evaluation.group_learning_rates.assign(request.group_learning_rates().begin(),
                                         request.group_learning_rates().end());
  if (request.has_rows())
    evaluation.rows.emplace(request.rows().indices().begin(), request.rows().indices().end());
  if (request.has_next_rows())
    made.next_rows.emplace(request.next_rows().indices().begin(),
                           request.next_rows().indices().end());
  if (request.has_worker()) made.worker = request.worker();
  if (request.has_weight()) made.weight = request.weight();
  return made;
}

size_t SizeOf(const Target& target, const std::optional<core::Rows>& rows) {
  return rows && target.row_size > 0 ? rows->size() * target.row_size : target.dimension;
}

// CheckKnownFields by reflection would take a tenth of a small step.
bool HasUnknownFields(const v1::StepRequest& request) {
  return !v1::StepRequest::GetReflection()->GetUnknownFields(request).empty() ||
         !v1::Vector::GetReflection()->GetUnknownFields(request.gradient()).empty() ||
         !v1::Rows::GetReflection()->GetUnknownFields(request.rows()).empty() ||
         !v1::Rows::GetReflection()->GetUnknownFields(request.next_rows()).empty();
}

}  // namespace

IncomingStep::IncomingStep(const Target& target, const v1::StepRequest& first)
    : target_(target),
      contribution_(ContributionOf(first)),
      gradient_size_(SizeOf(target, contribution_.evaluation.rows)),
      reply_size_(SizeOf(target, contribution_.reply_rows())),
      reply_format_(first.point_type() == kValues && first.gradient().raw_type() != kValues
                        ? format::ToProto(target.type)
                        : first.point_type()),
      gradient_("gradient", gradient_size_, core::kWrongLength) {
  // The gradient is gone by the time the reply is sent. Rows also need room to be worked on.
  const size_t copies = contribution_.evaluation.rows ? 4 : 1;
  bytes_needed_ = std::max(copies * gradient_size_ * WidthOf(first.gradient().raw_type()),
                           reply_size_ * core::SizeOf(target.type));
  gradient_.Expect(gradient_size_);
}

absl::Status IncomingStep::Add(const v1::StepRequest& request) {
  const std::string_view raw = request.gradient().raw();
  return Add(request, {&raw, 1});
}

absl::Status IncomingStep::Add(const v1::StepRequest& request,
                               std::span<const std::string_view> raw) {
  if (HasUnknownFields(request)) return CheckKnownFields(request);
  if (!request.session_id().empty() && request.session_id() != target_.id) {
    return core::Error(core::kBadRequest, "session_id is {}, but this stream is for {}",
                       core::Quote(request.session_id()), core::Quote(target_.id));
  }
  if (!request.session_uid().empty() && request.session_uid() != target_.uid) {
    return core::Error(session::kOtherSession, "session_uid is {}, but this stream is for {}",
                       core::Quote(request.session_uid()), core::Quote(target_.uid));
  }
  if (std::exchange(begun_, true)) {
    GRADUS_RETURN_IF_ERROR(CheckLater(request));
  } else {
    GRADUS_RETURN_IF_ERROR(CheckFormat(reply_format_, "point_type"));
  }
  return gradient_.Add(request.gradient(), raw);
}

absl::Status IncomingStep::CheckLater(const v1::StepRequest& request) const {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  v1::StepRequest::GetReflection()->ListFields(request, &fields);
  // Naming the session and the step again does no harm.
  const size_t allowed = 1 + (request.session_id().empty() ? 0 : 1) +
                         (request.session_uid().empty() ? 0 : 1) +
                         (request.step() != 0 && request.step() == contribution_.step ? 1 : 0);
  if (request.has_gradient() && fields.size() == allowed) return absl::OkStatus();
  return core::Error(core::kBadRequest,
                     "the gradient of step {} had `more` set, so this message must carry its next "
                     "chunk and nothing else",
                     contribution_.step);
}

absl::StatusOr<session::Contribution> IncomingStep::Finish() {
  GRADUS_ASSIGN_OR_RETURN(contribution_.evaluation.gradient, gradient_.Finish());
  return std::move(contribution_);
}

}  // namespace gradus::rpc
